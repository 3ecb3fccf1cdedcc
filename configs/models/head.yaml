# An output head alone. It has no `split` hint, so a spec's placements decide its layout.
with: {hidden: 1024, vocab: 32000}
inputs:
  states: {dtype: float, shape: [batch, seq, hidden], grad: true}
  labels: {dtype: int32, shape: [batch, seq]}
nodes:
  lm_head: {op: linear, in: states, features: vocab}
  loss: {op: cross_entropy, in: [lm_head, labels]}
loss: loss
