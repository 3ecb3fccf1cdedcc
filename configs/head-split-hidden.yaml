# An output head on two ranks, with its weight split on the hidden dimension.
model: {from: models/head.yaml, with: {hidden: 1024, vocab: 32000}}
data: {train: {random: 1000}, seq_len: 128}
train: {steps: 5, batch: 16}
optimizer: {name: sgd, lr: 0.1}
parallel:
  tensor:
    degree: 2
    placements: {lm_head.weight: {split: 1}}
