# Full recompute whose saved block inputs are split over two ranks and wait in host memory.
model: {from: models/two-streams.yaml, with: {width: 9}}  # odd sizes, so the slices differ
data: {train: {random: 1000}, seq_len: 5}
train: {steps: 5, batch: 3}
optimizer: {name: sgd, lr: 0.01}
recompute: {name: full, offload: host, partition: true}
parallel:
  tensor: {degree: 2}
