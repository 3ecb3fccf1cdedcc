plugins: [build/libPLUGIN_NAME.so]
model:
  from: llama
  with: {layers: 2, hidden: 32, heads: 2, kv_heads: 2, ffn: 64}
  PLUGIN_NAME: {targets: [k_proj, v_proj, down_proj]}
data:
  train: PLUGIN_NAME.cpp  # any text will do
  seq_len: 32
train: {steps: 40, batch: 8}
optimizer: {name: adamw, lr: 3e-3}
parallel: {tensor: {degree: 2}}
