# A benchmark workload: four layers of granite-3.1-1b-a400m, on random tokens. The vocabulary is
# small, so that the experts take most of the time.
model:
  from: granitemoe
  with: {vocab: 1024, hidden: 1024, ffn: 512, layers: 4, heads: 16, kv_heads: 8, experts: 32, active_experts: 8, score_scale: 0.015625}
data:
  train: {random: 10_000}
  seq_len: 512
train:
  steps: 20
  batch: 4
optimizer: {name: adamw, lr: 1e-4, weight_decay: 0.01, clip_norm: 1.0}
