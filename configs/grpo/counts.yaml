# Teaches a chat model to pick the right count out of a sentence, and to say it within eight tokens.
# make_rows.py wrote the data. See docs/rewards.md.
model: {from: HuggingFaceTB/SmolLM2-135M-Instruct}
data: {train: train.jsonl, valid: valid.jsonl}
objective:
  name: grpo
  max_tokens: 8
  rewards: [{name: number}]
train: {epochs: 1, batch: 4}
optimizer: {lr: 2e-5}
