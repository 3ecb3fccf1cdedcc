# OLMoE: a Llama with experts and OLMo 2's norms on queries and keys.
extends: [llama, parts/wide_norms, parts/experts]
with:
  tied: false
  eps: 1e-5
  normalise: false
  balance_weight: 0.01
require: head == 'lm'  # Transformers has no other

huggingface:
  model_type: olmoe
  keys:
    pad_token_id: {default: 1}
    rms_norm_eps: {default: 1e-5}
    norm_topk_prob: {with: normalise, default: false}
    router_aux_loss_coef: {default: 0.01}
  refuse:
    clip_qkv: clip_qkv != null
  write:
    architectures: ["'OlmoeForCausalLM'"]
    num_experts: experts
