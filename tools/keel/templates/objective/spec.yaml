plugins: [build/libPLUGIN_NAME.so]
model:
  from: llama
  with: {layers: 2, hidden: 32, heads: 2, kv_heads: 2, ffn: 64}
data: {train: rows.jsonl}
objective: {name: PLUGIN_NAME, temperature: 2}
train: {steps: 40, batch: 4}
optimizer: {name: adamw, lr: 3e-3}
