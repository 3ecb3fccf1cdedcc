# A causal BERT encoder in fp16 that keeps attention, its output linear and norm, and both MLP
# linears, and recomputes the rest.
model:
  from: models/encoder.yaml
  with: {vocab: 30522, hidden: 768, layers: 4, heads: 12, ffn: 3072}
data: {train: {random: 1000}, seq_len: 64}
train: {steps: 5, batch: 2, precision: fp16}
optimizer: {name: sgd, lr: 0.01}
recompute:
  name: refined
  keep: {flash_attn: all, attention_row_ln: all, attention_norm: all, mlp_column_ln: all, mlp_row_ln: all}
