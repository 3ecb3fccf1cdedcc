# gpt-oss: sinks in attention, a window on every other layer, and experts with biases and a clamped
# activation, whose gate and up features alternate.
extends: [llama, parts/layer_types, parts/experts]
with:
  tied: false
  eps: 1e-5
  attention_bias: true
  window: 128
  sliding: "[layer % 2 == 0 for layer in range(layers)]"
  rope_theta: 150000
  swiglu_limit: 7
  swiglu_alpha: 1.702
blocks:
  attention:
    nodes:
      attend: {sinks: true}
  experts:
    nodes:
      experts.gate_proj: null
      experts.up_proj: null
      gate: null
      experts.gate_up_proj:
        {op: grouped_linear, in: [x, choices], experts: experts, features: [expert_ffn, 2], bias: true, split: column, tag: mlp_column_ln}
      act: {op: clamped_swiglu, in: experts.gate_up_proj, limit: swiglu_limit, alpha: swiglu_alpha}
      experts.down_proj: {bias: true}
  decoder:
    nodes:
      router: {bias: true}

huggingface:
  model_type: gpt_oss
  keys:
    num_key_value_heads: {default: 8}
    head_dim: {default: 64}
    rms_norm_eps: {default: 1e-5}
    attention_bias: {default: true}
    sliding_window: {with: window, default: 128, if_null: 0}
    swiglu_limit: {with: swiglu_limit, default: 7}
    swiglu_alpha: {with: swiglu_alpha, default: 1.702}
    hidden_act: null
  let:
    scores: architectures and 'GptOssForSequenceClassification' in architectures
    windowed: true
    slides: "[layer % 2 == 0 for layer in range(num_hidden_layers)]"
  refuse:
    rope_parameters: not rope or rope_unknown  # Transformers would make up a YaRN
    sliding_window: null
  read:
    window: null
  write:
    architectures: ["'GptOssForSequenceClassification' if head == 'reward' else 'GptOssForCausalLM'"]
    use_sliding_window: null
    layer_types: "['sliding_attention' if window and sliding[layer] else 'full_attention' for layer in range(layers)]"
    rope_parameters: {if: rope_factor == 1 and rope_type == 'llama3' or rope_type == 'none', rope_type: "'default'", rope_theta: rope_theta}
  names:
    "*.attend.sinks": model.*.sinks
    "*.router.weight": model.*.mlp.router.weight
    "*.router.bias": model.*.mlp.router.bias
    "*.experts.gate_up_proj.weight": model.*.experts.gate_up_proj
    "*.experts.gate_up_proj.bias": model.*.experts.gate_up_proj_bias
    "*.experts.down_proj.weight": model.*.experts.down_proj
    "*.experts.down_proj.bias": model.*.experts.down_proj_bias
  transposed: ["*.experts.gate_up_proj.weight", "*.experts.down_proj.weight"]
  fused_experts:
    model.*.mlp.experts.gate_up_proj: "*.mlp.experts.gate_up_proj.weight"
