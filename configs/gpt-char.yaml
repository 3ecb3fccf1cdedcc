# A benchmark workload: a tiny GPT-2 on random tokens.
model:
  from: gpt2
  with: {vocab: 65, hidden: 128, layers: 4, heads: 4, positions: 64, bias: false, activation: gelu}
data:
  train: {random: 10_000}
  seq_len: 64
train:
  steps: 20
  batch: 12
optimizer: {name: adamw, lr: 1e-3, weight_decay: 0.1, clip_norm: 1.0}
