# Two streams that pass through blocks side by side. It shows several inputs and outputs, a captured
# constant, a block's own parameters, nested blocks and a block with no weights.
with: {width: 10, inner: 14, layers: 3, dropout: 0}
init: {normal: 0.3}
inputs:
  left: {dtype: float, shape: [batch, seq, width], grad: true}
  right: {dtype: float, shape: [batch, seq, width]}
  gate: {dtype: float, shape: [batch, seq, width]}
  target: {dtype: float, shape: [batch, seq, width]}

blocks:
  mlp:
    in: [x]
    with: {factor: 1}
    nodes:
      up: {op: linear, in: x, features: inner, bias: true, split: column, tag: mlp_column_ln}
      act: {op: gelu, in: up}
      drop: {op: dropout, in: act, rate: dropout}
      down: {op: linear, in: drop, features: width, bias: true, split: row, tag: mlp_row_ln}
      scaled: {op: scale, in: down, factor: factor}
    out: scaled
  cross:
    in: [a, b]
    nodes:
      sum: {op: add, in: [a, b]}
      product: {op: multiply, in: [a, b]}
      squashed: {op: tanh, in: product}
    out: [sum, squashed]
  layer:
    in: [a, b, gate]
    nodes:
      norm: {op: layer_norm, in: a}
      first: {block: mlp, in: norm, with: {factor: 1 / (index + 2)}}
      second: {block: mlp, in: b}
      damped: {op: multiply, in: [first, damping]}
      gated: {op: multiply, in: [second, gate]}
      crossed: {block: cross, in: [damped, gated]}
      next_a: {op: add, in: [a, crossed.sum]}
      next_b: {op: add, in: [b, crossed.squashed]}
      next_gate: {op: sigmoid, in: gate}  # needs no gradient
    out: [next_a, next_b, next_gate]

nodes:
  damping: {op: constant, value: 0.75, shape: [width]}
  layers: {block: layer, in: [left, right, gate], repeat: layers}
  crossed: {block: cross, in: [layers.next_a, layers.next_b]}
  joined: {op: add, in: crossed}
  loss: {op: mse, in: [joined, target]}
loss: loss
