# QLoRA in 8 GiB, on a model of Llama 3.1 8B's shape. For the real one, give its folder as `from`.
model:
  from: llama
  with: {vocab: 128256, hidden: 4096, ffn: 14336, layers: 32, heads: 32, kv_heads: 8, tied: false, eps: 1e-5,
         rope_theta: 500000, rope_factor: 8}
  lora: {rank: 16}
  quantize: nf4
data:
  train: {random: 1000}
  seq_len: 512
train:
  steps: 100
  batch: 1
  precision: bf16
recompute: {name: full}
