# A benchmark workload: SmolLM2-135M's shape, on random tokens.
model:
  from: llama
  with: {vocab: 49152, hidden: 576, ffn: 1536, layers: 30, heads: 9, kv_heads: 3, tied: true, rope_theta: 100_000, eps: 1e-5}
data:
  train: {random: 10_000}
  seq_len: 512
train:
  steps: 20
  batch: 1
optimizer: {name: adamw, lr: 1e-3, weight_decay: 0.1, clip_norm: 1.0}
