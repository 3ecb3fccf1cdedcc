# nanoGPT's CPU recipe: a character-level GPT of 0.8M parameters.
#   keel train configs/shakespeare.yaml data.train=tinyshakespeare.txt
model:
  from: gpt2
  with: {layers: 4, heads: 4, hidden: 128, positions: 64, bias: false, activation: gelu}
data:
  valid: 0.1
  tokenizer: chars
  seq_len: 64
train:
  steps: 2000
  batch: 12
  seed: 1337
optimizer:
  name: adamw
  lr: 1e-3
  betas: [0.9, 0.99]
  weight_decay: 0.1
  clip_norm: 1.0
  schedule: {name: cosine, warmup: 101, min_lr: 1e-4}  # nanoGPT warms up over 100 + 1 steps
output:
  eval_every: 250
