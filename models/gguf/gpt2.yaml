architecture: gpt2
refuse:
  activation: activation != 'gelu_tanh'
  scale_attention: not scale_attention
  scale_by_layer: scale_by_layer
keys:
  context_length: positions
  embedding_length: hidden
  block_count: layers
  feed_forward_length: ffn
  attention.head_count: heads
  attention.layer_norm_epsilon: eps * 1.0
tensors:
  wte: token_embd
  wpe: position_embd
  h.N.ln_1: blk.N.attn_norm
  h.N.attn.c_attn: blk.N.attn_qkv
  h.N.attn.c_proj: blk.N.attn_output
  h.N.ln_2: blk.N.ffn_norm
  h.N.mlp.c_fc: blk.N.ffn_up
  h.N.mlp.c_proj: blk.N.ffn_down
  ln_f: output_norm
  lm_head: output
exact: position_embd
