# Qwen3-MoE: a Qwen3 with narrow experts in some layers or all.
extends: [qwen3, parts/experts]
with:
  normalise: false

huggingface:
  model_type: qwen3_moe
  keys:
    num_key_value_heads: {default: 4}
    head_dim: {default: hidden_size // num_attention_heads}
    moe_intermediate_size: expert_ffn
    norm_topk_prob: {with: normalise, default: false}
  let:
    scores: architectures and 'Qwen3MoeForSequenceClassification' in architectures
  refuse:
    layer_types: layer_types and ('full_attention' if windowed else 'sliding_attention') in layer_types
  read:
    sliding: null  # a window is on every layer
    routed: "[(layer + 1) % (decoder_sparse_step or 1) == 0 and layer not in (mlp_only_layers or []) for layer in range(num_hidden_layers)]"
  dormant:
    sliding: null
  write:
    architectures: ["'Qwen3MoeForSequenceClassification' if head == 'reward' else 'Qwen3MoeForCausalLM'"]
    layer_types: null
    num_experts: experts
    decoder_sparse_step: 1
    mlp_only_layers: "[layer for layer in range(layers) if not routed[layer]]"
