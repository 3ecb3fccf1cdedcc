# A benchmark workload: four layers of Qwen3.5-0.8B, on random tokens. The vocabulary is small, so
# that the layers take most of the time.
model:
  from: qwen3_5_text
  with: {vocab: 1024, hidden: 1024, ffn: 3584, layers: 4, heads: 8, kv_heads: 2, head_dim: 256, key_heads: 16, value_heads: 16, key_dim: 128, tied: true}
data:
  train: {random: 10_000}
  seq_len: 2048
train:
  steps: 20
  batch: 1
optimizer: {name: adamw, lr: 1e-4, weight_decay: 0.01, clip_norm: 1.0}
