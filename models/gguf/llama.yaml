# How llama.cpp names a family's settings and tensors. Each file here has the name of a model_type.
# Expressions see the model file's parameters, and its config.json as `config`.
architecture: llama
let:
  length: config.max_position_embeddings
  scaling: "'none' if rope_factor == 1 and rope_type in ['llama3', 'linear'] else rope_type"
  turns: "[rope_original_length * rope_theta ** (-2 * i / head_dim) / 6.283185307179586 for i in range(head_dim // 2)]"
  unslowed: "[min(1, max(0, (n - rope_low_freq_factor) / (rope_high_freq_factor - rope_low_freq_factor))) for n in turns]"
refuse:  # each parameter, where llama.cpp would compute something else
  activation: activation != 'silu'
  window: 0 < window < length and (sliding == null or true in sliding)
  # For longrope, it goes by the room in its cache instead of the text's length.
  rope_type: scaling not in ['none', 'llama3', 'linear', 'yarn']
  rope_share: rope_share != 1
  rope_beta_fast: rope_beta_fast not in [null, 32]
  rope_beta_slow: rope_beta_slow not in [null, 1]
  rope_truncate: rope_truncate == false
  rope_magnitude: rope_magnitude != null
keys:  # after the architecture's name; `* 1.0` stores a float
  vocab_size: vocab
  context_length: length
  embedding_length: hidden
  block_count: layers
  feed_forward_length: ffn
  attention.head_count: heads
  attention.head_count_kv: kv_heads
  attention.key_length: head_dim
  attention.value_length: head_dim
  attention.layer_norm_rms_epsilon: eps * 1.0
  rope.dimension_count: floor(head_dim * rope_share)
  rope.freq_base: rope_theta * 1.0
  rope.scaling.type: scaling if scaling in ['linear', 'yarn'] else null
  rope.scaling.factor: rope_factor * 1.0 if scaling in ['linear', 'yarn'] else null
  rope.scaling.original_context_length: floor(rope_original_length) if scaling == 'yarn' else null
tensors:  # N is a layer's number; those of one name are joined
  embed_tokens: token_embd
  layers.N.input_layernorm: blk.N.attn_norm
  layers.N.self_attn.q_proj: blk.N.attn_q
  layers.N.self_attn.k_proj: blk.N.attn_k
  layers.N.self_attn.v_proj: blk.N.attn_v
  layers.N.self_attn.q_norm: blk.N.attn_q_norm
  layers.N.self_attn.k_norm: blk.N.attn_k_norm
  layers.N.self_attn.o_proj: blk.N.attn_output
  layers.N.post_attention_layernorm: blk.N.ffn_norm
  layers.N.mlp.gate_proj: blk.N.ffn_gate
  layers.N.mlp.up_proj: blk.N.ffn_up
  layers.N.mlp.down_proj: blk.N.ffn_down
  norm: output_norm
  lm_head: output
computed:
  rope_freqs.weight: "[1 / (kept + (1 - kept) / rope_factor) for kept in unslowed] if scaling == 'llama3' else null"
paired: ["*.attn_q", "*.attn_k"]  # its RoPE turns neighbouring rows together
