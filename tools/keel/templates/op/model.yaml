# Predicts each token from the one before it.
with: {vocab: 256, hidden: 32}
inputs:
  input_ids: {dtype: int32, shape: [batch, seq]}
  labels: {dtype: int32, shape: [batch, seq]}
nodes:
  embed: {op: embedding, in: input_ids, rows: vocab, features: hidden}
  up: {op: linear, in: embed, features: hidden}
  act: {op: PLUGIN_NAME, in: up, cap: 2}
  head: {op: linear, in: act, features: vocab}
  loss: {op: cross_entropy, in: [head, labels]}
loss: loss
