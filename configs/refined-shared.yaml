# One encoder layer, applied four times with the same weights, under refined recompute.
model:
  from: models/encoder.yaml
  with: {hidden: 768, layers: 4, heads: 12, ffn: 3072, shared: true, embed: false}
data: {train: {random: 1000}, seq_len: 64}
train: {steps: 5, batch: 2, precision: fp16}
optimizer: {name: sgd, lr: 0.01}
recompute:
  name: refined
  keep: {flash_attn: all, attention_row_ln: all, attention_norm: all, mlp_column_ln: all, mlp_row_ln: all}
