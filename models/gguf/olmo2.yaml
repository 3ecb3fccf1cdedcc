extends: [gguf/llama, gguf/parts/unpaired]
architecture: olmo2
refuse:
  tied: tied
tensors:
  layers.N.post_attention_layernorm: blk.N.post_attention_norm
  layers.N.post_feedforward_layernorm: blk.N.post_ffw_norm
