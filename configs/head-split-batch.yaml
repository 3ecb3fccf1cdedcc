# An output head on two ranks, with the batch split.
model: {from: models/head.yaml, with: {hidden: 1024, vocab: 32000}}
data: {train: {random: 1000}, seq_len: 128}
train: {steps: 5, batch: 16}
optimizer: {name: sgd, lr: 0.1}
parallel:
  tensor:
    degree: 2
    placements: {states: {split: 0}, labels: {split: 0}, lm_head.weight: replicate}
