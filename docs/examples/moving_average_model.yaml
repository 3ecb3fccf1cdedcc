# A language model whose only sight of earlier tokens is the plugin's op.
task: causal_lm
with: {vocab: 256, hidden: 32}
inputs:
  input_ids: {dtype: int32, shape: [batch, seq]}
  labels: {dtype: int32, shape: [batch, seq]}
nodes:
  embed: {op: embedding, in: input_ids, rows: vocab, features: hidden, init: {normal: 1}}
  up: {op: linear, in: embed, features: hidden, split: column}
  past: {op: moving_average, in: up, decay: 0.7}
  down: {op: linear, in: past, features: hidden, split: row}
  sum: {op: add, in: [embed, down]}
  head: {op: linear, in: sum, features: vocab}
  loss: {op: cross_entropy, in: [head, labels]}
loss: loss
