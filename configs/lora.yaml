# LoRA on a published chat model: set model.from to its Hub name or folder. See docs/fine-tuning.md.
model:
  from: llama
  lora: {rank: 8, alpha: 16}
data:
  train: data/pirate.jsonl  # twenty model-written conversations
  valid: 0.2
  seq_len: 64               # longer rows are cut; without this key, none is
train:
  epochs: 5
  batch: 4
