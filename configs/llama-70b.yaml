# Llama 2 70B on 512 GPUs: tensor 8 × pipeline 8 × data 8, with 64 micro-batches a step.
#   keel plan configs/llama-70b.yaml --ranks 512 --device cuda
model:
  from: llama
  with: {vocab: 32000, hidden: 8192, ffn: 28672, layers: 80, heads: 64, kv_heads: 8, tied: false, eps: 1e-5}
data:
  train: {random: 1_000_000}
  seq_len: 4096
train:
  steps: 1000
  batch: 512
  micro_batch: 1
  precision: bf16
optimizer:
  name: adamw
  lr: 1.5e-4
  betas: [0.9, 0.95]
  weight_decay: 0.1
  clip_norm: 1.0
  schedule: {name: cosine, warmup: 100, min_lr: 1.5e-5}
recompute: {name: refined, keep: {flash_attn: all}}
parallel:
  pipeline: {degree: 8}
  data: {degree: 8, zero: 1}
  tensor: {degree: 8, sequence: true}
