# LFM2: most layers have a short convolution between two gates, and the rest attend like Qwen3's.
extends: llama
with:
  recurrent: "[(layer + 1) % 3 != 0 for layer in range(layers)]"  # whether a layer has the convolution
  conv_width: 3
  conv_bias: false
  eps: 1e-5
  rope_theta: 1000000
require: head == 'lm'  # Transformers has no other
blocks:
  attention:
    nodes:
      q_layernorm: {op: rms_norm, in: q_proj, eps: eps}
      k_layernorm: {op: rms_norm, in: k_proj, eps: eps}
      q: {in: q_layernorm}
      k: {in: k_layernorm}
  short_conv:
    in: [x]
    tag: full_attn
    nodes:
      in_proj_b: &projection {op: linear, in: x, features: hidden, bias: conv_bias, split: column, tag: attention_column_ln}
      in_proj_c: *projection
      in_proj_x: *projection
      admitted: {op: multiply, in: [in_proj_b, in_proj_x]}
      conv: {op: causal_conv, in: admitted, width: conv_width, bias: conv_bias, tag: [flash_attn, core_attn]}
      gated: {op: multiply, in: [in_proj_c, conv]}
      out_proj: {op: linear, in: gated, features: hidden, bias: conv_bias, split: row, tag: attention_row_ln}
    out: out_proj
  decoder:
    nodes:
      self_attn: {if: "not recurrent[index]"}
      conv: {block: short_conv, in: input_layernorm, if: "recurrent[index]"}
      mixed: {in: [x, "conv if recurrent[index] else self_attn"]}

huggingface:
  model_type: lfm2
  keys:
    num_key_value_heads: {default: 8}
    pad_token_id: {default: 0}
    tie_word_embeddings: {default: true}
    norm_eps: {with: eps, default: 1e-5}
    conv_L_cache: {with: conv_width, default: 3}
    conv_bias: {with: conv_bias, default: false}
    intermediate_size: null
    rms_norm_eps: null
    hidden_act: null
    attention_bias: null
    attention_dropout: null
    mlp_bias: null
  let:
    stated_ffn: block_ff_dim or intermediate_size or 12288
    multiple: block_multiple_of or 256
  refuse:
    layer_types: "false in [kind in ['conv', 'full_attention'] for kind in layer_types or []]"
  read:
    ffn:
      stated_ffn if block_auto_adjust_ff_dim == false else
      multiple * ceil(floor((block_ffn_dim_multiplier or 1) * (2 * stated_ffn // 3)) / multiple)
    tied: tie_embedding
    recurrent:
      "[kind == 'conv' for kind in layer_types] if layer_types else
      [full_attn_idxs != null and layer not in full_attn_idxs for layer in range(num_hidden_layers)]"
  write:
    architectures: ["'Lfm2ForCausalLM'"]
    intermediate_size: ffn
    block_ff_dim: ffn if config.block_ff_dim else null
    block_auto_adjust_ff_dim: false
    tie_embedding: null if config.tie_embedding == null else tied
    layer_types: "['conv' if recurrent[layer] else 'full_attention' for layer in range(layers)]"
    full_attn_idxs: "[layer for layer in range(layers) if not recurrent[layer]]"
  names:
    norm.weight: model.embedding_norm.weight
    "*.input_layernorm.weight": model.*.operator_norm.weight
    "*.post_attention_layernorm.weight": model.*.ffn_norm.weight
    "*.o_proj.weight": model.*.out_proj.weight
    "*.mlp.gate_proj.weight": model.*.feed_forward.w1.weight
    "*.mlp.down_proj.weight": model.*.feed_forward.w2.weight
    "*.mlp.up_proj.weight": model.*.feed_forward.w3.weight
  stacked:
    "*.in_proj.weight": ["*.in_proj_b.weight", "*.in_proj_c.weight", "*.in_proj_x.weight"]
    "*.in_proj.bias": ["*.in_proj_b.bias", "*.in_proj_c.bias", "*.in_proj_x.bias"]
  depthwise: "*.conv.conv.weight"
