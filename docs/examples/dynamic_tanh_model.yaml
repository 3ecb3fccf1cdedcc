# Predicts each token from the one before it, with the plugin's op in place of a norm.
with: {vocab: 256, hidden: 32}
inputs:
  input_ids: {dtype: int32, shape: [batch, seq]}
  labels: {dtype: int32, shape: [batch, seq]}
nodes:
  embed: {op: embedding, in: input_ids, rows: vocab, features: hidden, init: {normal: 1}}
  norm: {op: dynamic_tanh, in: embed, alpha: 0.8}
  head: {op: linear, in: norm, features: vocab}
  loss: {op: cross_entropy, in: [head, labels]}
loss: loss
