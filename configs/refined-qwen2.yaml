# A small Qwen2 in bf16, with PaddleNLP's refined-recompute string as it is.
model:
  from: qwen2
  with: {vocab: 8192, hidden: 256, layers: 4, heads: 4}
data: {train: {random: 1000}, seq_len: 1024}
train: {steps: 5, batch: 1, precision: bf16}
optimizer: {name: sgd, lr: 0.01}
recompute:
  name: refined
  keep: "attention_column_ln:1,attention_row_ln:2,flash_attn:-1,mlp_column_ln:2,mlp_row_ln:-1"
