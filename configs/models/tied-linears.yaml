# Three linears between an embedding and a head that is tied to it.
with: {vocab: 20, hidden: 10, inner: 8, norm: false}
task: causal_lm
init: {normal: 0.3}
inputs:
  input_ids: {dtype: int32, shape: [batch, seq]}
  labels: {dtype: int32, shape: [batch, seq]}
nodes:
  embedding: {op: embedding, in: input_ids, rows: vocab, features: hidden, split: vocab}
  linear1: {op: linear, in: embedding, features: inner, bias: true}
  linear2: {op: linear, in: linear1, features: hidden, bias: true}
  linear3: {op: linear, in: linear2, features: hidden, bias: true}
  norm: {op: layer_norm, in: linear3, if: norm}
  logits: {op: linear, in: norm, weight: embedding.weight}
  loss: {op: cross_entropy, in: [logits, labels]}
loss: loss
