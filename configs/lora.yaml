# LoRA on a published chat model: set model.from to its folder. See docs/fine-tuning.md.
model:
  from: llama
  lora: {rank: 8, alpha: 16}
data:
  train: data/pirate.jsonl  # twenty model-written conversations
  valid: 0.2
  seq_len: 64               # rows are padded or truncated to this; real conversations need more
train:
  epochs: 5
  batch: 4
optimizer:
  name: adamw
  lr: 1e-3
  clip_norm: 1.0
  schedule: {name: linear, warmup: 2}
