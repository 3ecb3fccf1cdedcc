# What the jobs of tools/checks/cudnn-graphs have in common.
model: {from: gpt2, with: {layers: 1, vocab: 1024}}
data: {train: {random: 1000}, seq_len: 1024, pack: false}
train: {steps: 1, batch: 1, precision: bf16}
optimizer: {name: sgd, lr: 0.1}
