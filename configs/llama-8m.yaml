# A benchmark workload: a Llama of 8M parameters on random tokens.
model:
  from: llama
  with: {vocab: 8192, hidden: 256, ffn: 704, layers: 8, heads: 4, kv_heads: 2, tied: true}
data:
  train: {random: 10_000}
  seq_len: 1024
train:
  steps: 20
  batch: 2
optimizer: {name: adamw, lr: 1e-3, weight_decay: 0.1, clip_norm: 1.0}
