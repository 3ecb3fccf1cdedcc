# OLMo 2: a Llama that normalises queries and keys, and each branch's output instead of its input.
extends: [llama, parts/wide_norms]
with:
  tied: false
  eps: 1e-5
blocks:
  decoder:
    nodes:
      input_layernorm: null
      self_attn: {in: x}
      post_attention_layernorm: {in: self_attn}
      mixed: {in: [x, post_attention_layernorm]}
      mlp: {in: mixed}
      post_feedforward_layernorm: {op: rms_norm, in: mlp, eps: eps}
      y: {in: [mixed, post_feedforward_layernorm]}

huggingface:
  model_type: olmo2
  keys:
    pad_token_id: {default: 1}
    rms_norm_eps: {default: 1e-5}
    mlp_bias: null
  let:
    scores: architectures and 'Olmo2ForSequenceClassification' in architectures
  write:
    architectures: ["'Olmo2ForSequenceClassification' if head == 'reward' else 'Olmo2ForCausalLM'"]
