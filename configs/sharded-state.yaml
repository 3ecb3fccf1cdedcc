# Optimizer state sharded over two ranks, with each linear in buckets of its own.
model: {from: models/tied-linears.yaml, with: {vocab: 20}}
data: {train: {random: 1000}, seq_len: 2}
train: {steps: 10, batch: 4, precision: fp16}
optimizer:
  name: adamw
  lr: 0.01
  clip_norm: 0.5
  groups:
    - {match: "linear1.*", color: first}
    - {match: "linear2.*", color: second}
    - {match: "linear3.*", color: third}
parallel:
  data: {degree: 2, zero: 1, overlap: true}
