# Causal BERT layers that regress onto a target. They show an op chosen by a parameter, a computed
# bias, an optional embedding and shared weights.
with:
  vocab: 30522
  hidden: 768
  layers: 4
  heads: 12
  ffn: 4 * hidden
  positions: 512
  dropout: 0
  first_linear: linear  # or a plugin's op that takes `features` and `split: column`
  embed: true           # false: the input is `states`, and gets a gradient
  shared: false         # apply one layer's weights `layers` times
require:
  - heads > 0 and hidden % heads == 0
inputs:
  input_ids: {dtype: int32, shape: [batch, seq]}
  token_type_ids: {dtype: int32, shape: [batch, seq]}
  states: {dtype: float, shape: [batch, seq, hidden], grad: true}
  target: {dtype: float, shape: [batch, seq, hidden]}

blocks:
  layer:
    in: [x]
    nodes:
      query: &projection
        {op: linear, in: x, features: [heads, hidden / heads], bias: true, split: column, tag: [attention_column_ln, full_attn]}
      key: *projection
      value: *projection
      attend: {op: attention, in: [query, key, value], causal: true, dropout: dropout, tag: [flash_attn, core_attn, full_attn]}
      out_proj: {op: linear, in: attend, features: hidden, bias: true, split: row, tag: [attention_row_ln, full_attn]}
      drop1: {op: dropout, in: out_proj, rate: dropout}
      sum1: {op: add, in: [x, drop1]}
      norm1: {op: layer_norm, in: sum1, eps: 1e-12, tag: attention_norm}
      linear1: {op: first_linear, in: norm1, features: ffn, split: column, tag: mlp_column_ln}
      act: {op: gelu, in: linear1}
      bias2: {op: parameter, shape: [hidden], init: {constant: 0}}
      scaled_bias: {op: scale, in: bias2, factor: 1.1}
      linear2: {op: linear, in: act, features: hidden, bias: scaled_bias, split: row, tag: mlp_row_ln}
      drop2: {op: dropout, in: linear2, rate: dropout}
      sum2: {op: add, in: [norm1, drop2]}
      norm2: {op: layer_norm, in: sum2, eps: 1e-12}
    out: norm2

nodes:
  words: {op: embedding, in: input_ids, rows: vocab, features: hidden, padding_row: 0, split: vocab}
  types: {op: embedding, in: token_type_ids, rows: 2, features: hidden}
  places: {op: position_embedding, in: input_ids, rows: positions, features: hidden}
  embedded: {op: add, in: [words, types, places]}
  norm: {op: layer_norm, in: embedded, eps: 1e-12}
  drop: {op: dropout, in: norm, rate: dropout}
  layers: {block: layer, in: drop if embed else states, repeat: layers, shared: shared}
  loss: {op: mse, in: [layers, target]}
loss: loss
