plugins: [build/libPLUGIN_NAME.so]
model:
  from: model.yaml
data:
  train: PLUGIN_NAME.cpp  # any text will do
  seq_len: 32
train: {steps: 40, batch: 8}
optimizer: {name: adamw, lr: 1e-2}
