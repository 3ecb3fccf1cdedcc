# Mixtral: a Mistral with experts.
extends: [mistral, parts/experts]
with:
  eps: 1e-5
  window: 0
  rope_theta: 1000000

huggingface:
  model_type: mixtral
  keys:
    rms_norm_eps: {default: 1e-5}
    sliding_window: {default: 0}
  let:
    scores: architectures and 'MixtralForSequenceClassification' in architectures
  refuse:
    router_jitter_noise: router_jitter_noise
  write:
    architectures: ["'MixtralForSequenceClassification' if head == 'reward' else 'MixtralForCausalLM'"]
  names:
    "*.router.weight": model.*.block_sparse_moe.gate.weight
    "*.mlp.experts.gate_proj.weight": model.*.block_sparse_moe.experts.#.w1.weight
    "*.mlp.experts.up_proj.weight": model.*.block_sparse_moe.experts.#.w3.weight
    "*.mlp.experts.down_proj.weight": model.*.block_sparse_moe.experts.#.w2.weight
  loaded_names:
    "*.router.weight": model.*.mlp.gate.weight
