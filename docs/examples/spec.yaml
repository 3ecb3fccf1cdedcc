# A tiny Llama that learns the text of the examples. test.sh overrides it for each of them.
model:
  from: llama
  with: {layers: 4, hidden: 32, heads: 2, kv_heads: 2, ffn: 64}
data: {train: "*.cpp", valid: 0.1, seq_len: 32}
train: {steps: 40, batch: 8}
optimizer: {name: adamw, lr: 3e-3}
