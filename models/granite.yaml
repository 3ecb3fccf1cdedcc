# Granite: a Llama that scales its embeddings, scores, branches and logits.
extends: llama
with:
  embedding_scale: 1
  score_scale: 1 / sqrt(head_dim)
  branch_scale: 1
  logit_divisor: 1
require:
  - logit_divisor != 0
  - head == 'lm'  # Transformers has no other
blocks:
  attention:
    nodes:
      attend: {scale: score_scale}
  decoder:
    nodes:
      attn_branch: {op: scale, in: self_attn, factor: branch_scale}
      mixed: {in: [x, attn_branch]}
      mlp_branch: {op: scale, in: mlp, factor: branch_scale}
      y: {in: [mixed, mlp_branch]}
nodes:
  scaled: {op: scale, in: embed_tokens, factor: embedding_scale}
  layers: {in: scaled}
  divided: {op: scale, in: norm, factor: 1 / logit_divisor}  # before the head, where it costs less
  lm_head: {in: divided}

huggingface:
  model_type: granite
  keys:
    embedding_multiplier: {with: embedding_scale, default: 1}
    attention_multiplier: {with: score_scale, default: 1}
    residual_multiplier: {with: branch_scale, default: 1}
    logits_scaling: {with: logit_divisor, default: 1}
  write:
    architectures: ["'GraniteForCausalLM'"]
