# A small Llama, trained from scratch. Paths are relative to this file, and any key can be
# overridden on the command line:
#   keel train run.yaml optimizer.lr=3e-4
#   keel train run.yaml --ranks 2

model:
  from: llama                # or gpt2, bert, qwen2, a model file, a run, a folder or a Hub name
  with: {layers: 4, hidden: 128, heads: 4}  # remove this line to fine-tune a folder
  # lora: {rank: 8, alpha: 16}

data:
  train: {random: 1000}      # random tokens: replace with a path, a glob or a list, as in corpus/*.txt
  valid: 0.05                # 5% of train, or files of its own
  seq_len: 128               # rows, such as chats, need none
  # tokenizer: tokenizer.json  # default: the model folder's, else bytes

train:
  steps: 200                 # or `epochs`
  batch: 8                   # examples a step, over all ranks
  # precision: bf16          # default: bf16 on a GPU, else fp32
  # micro_batch: 2           # examples in one forward pass on one rank; default: as many as fit
  # time_limit: 3h50m        # checkpoint and exit; the same command then carries on

optimizer:
  name: adamw                # `keel plugins` lists the others, and their options
  # These follow from what is trained, and the run prints its choice:
  # lr: 1e-3
  # clip_norm: 1.0
  # schedule: {name: cosine, warmup: 20}

# To fit a memory budget by recomputing as little as possible:
# recompute: {name: auto, budget: 6GiB}

# Ranks split the batch, unless other axes take some of them:
# parallel:
#   data: {zero: 1}
#   tensor: {degree: 2}
#   pipeline: {degree: 2}

output:
  # dir: runs/demo           # default: runs/<this file's name>
  # checkpoint_every: 30m    # or a number of steps; default: as often as takes 2% of the time
  eval_every: 100
