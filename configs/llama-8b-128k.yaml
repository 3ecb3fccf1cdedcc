# Llama 3.1 8B at a length of 131,072 on 64 GPUs of 80 GiB: data 4 × context 8 × tensor 2.
#   keel plan configs/llama-8b-128k.yaml --ranks 64 --device cuda
model:
  from: llama
  with: {vocab: 128256, hidden: 4096, ffn: 14336, layers: 32, heads: 32, kv_heads: 8, tied: false, eps: 1e-5,
         rope_theta: 500000, rope_factor: 8}
data:
  train: {random: 100_000}
  seq_len: 131072
train:
  steps: 1000
  batch: 32
  micro_batch: 1
  precision: bf16
optimizer:
  name: adamw
  lr: 2e-5
  betas: [0.9, 0.95]
  weight_decay: 0.1
  clip_norm: 1.0
  schedule: {name: cosine, warmup: 100}
parallel:
  data: {degree: 4, zero: 1}
  context: {degree: 8}
  tensor: {degree: 2, sequence: true}
