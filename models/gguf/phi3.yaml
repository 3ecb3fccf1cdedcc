extends: [gguf/llama, gguf/parts/unpaired]
architecture: phi3
refuse:
  rope_share: null
keys:
  attention.sliding_window: 0
tensors:
  layers.N.self_attn.q_proj: blk.N.attn_qkv
  layers.N.self_attn.k_proj: blk.N.attn_qkv
  layers.N.self_attn.v_proj: blk.N.attn_qkv
  layers.N.mlp.gate_proj: blk.N.ffn_up
