plugins: [build/libPLUGIN_NAME.so]
model:
  from: llama
  with: {layers: 2, hidden: 32, heads: 2, kv_heads: 2, ffn: 64}
data: {train: rows.jsonl}
objective:
  name: grpo
  max_tokens: 8
  rewards: [{name: PLUGIN_NAME}]
train: {steps: 40, batch: 4}
optimizer: {name: adamw, lr: 1e-2}
