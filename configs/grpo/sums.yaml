# Teaches a chat model to get to the right sum within ten tokens. See docs/rewards.md.
# make_rows.py wrote the data.
model: {from: HuggingFaceTB/SmolLM2-135M-Instruct}
data: {train: train.jsonl, valid: valid.jsonl}
objective:
  name: grpo
  max_tokens: 10
  rewards: [{name: number}]
train: {epochs: 1, batch: 4}
optimizer: {lr: 2e-5}
