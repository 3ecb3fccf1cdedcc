# AdamW on bf16 weights, with its moments and fp32 master weights in host memory.
model:
  from: gpt2
  with: {vocab: 1024, hidden: 256, layers: 4, heads: 4, positions: 128}
data: {train: {random: 1000}, seq_len: 128}
train: {steps: 10, batch: 4, precision: bf16}
optimizer: {name: adamw, lr: 1e-4, weight_decay: 0.1, offload: host}
