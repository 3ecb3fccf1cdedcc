# The spec behind tools/quickstart: a small Llama that reads bytes. For a text of your own:
#   keel train configs/quickstart.yaml data.train=FILE
model:
  from: llama
  with: {layers: 3, hidden: 128, heads: 4, kv_heads: 4, ffn: 320}
data:
  train: input.txt
  valid: 0.02
  tokenizer: bytes
  seq_len: 64
train:
  steps: 1800
  batch: 16
optimizer:
  name: adamw
  lr: 3e-3
  betas: [0.9, 0.99]
  weight_decay: 0.1
  clip_norm: 1.0
  schedule: {name: cosine, warmup: 50, min_lr: 1e-4}
output:
  eval_every: 300
  eval_batches: 20
