# A benchmark workload for a GPU: GPT-2 124M on random tokens, its vocabulary padded to 64 × 786.
model:
  from: gpt2
  with: {vocab: 50304, hidden: 768, layers: 12, heads: 12, positions: 1024, bias: true, activation: gelu}
data:
  train: {random: 10_000}
  seq_len: 1024
train:
  steps: 20
  batch: 8
  precision: bf16
optimizer: {name: adamw, lr: 1e-3, weight_decay: 0.1, clip_norm: 1.0}
