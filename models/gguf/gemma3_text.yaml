extends: [gguf/llama, gguf/parts/unpaired]
architecture: gemma3
refuse:
  activation: activation != 'gelu_tanh'
  window: null
  head_dim: null
  rope_type: scaling not in ['none', 'linear']
  sliding: sliding != [(layer + 1) % 6 != 0 for layer in range(layers)]
  # It has no key for this, and knows the 27B model by its depth.
  score_divisor: score_divisor != (hidden // heads if layers == 62 else head_dim)
keys:
  attention.sliding_window: window
  rope.freq_base_swa: local_rope_theta * 1.0
  final_logit_softcapping: logit_cap * 1.0 if logit_cap else null
tensors:
  layers.N.post_attention_layernorm: blk.N.post_attention_norm
  layers.N.pre_feedforward_layernorm: blk.N.ffn_norm
  layers.N.post_feedforward_layernorm: blk.N.post_ffw_norm
plus_one: "*_norm"
