# Gemma 4's text model: a Gemma 3 with plain gains, normalised values and wider heads where a layer
# sees all. Late layers may reuse earlier keys and values, each layer may have an embedding of its
# own, and experts may stand beside the MLP.
extends: [gemma3_text, parts/experts]
with:
  plus_one: false
  score_divisor: 1
  window: 512
  sliding: "[(layer + 1) % 6 != 0 and layer + 1 < layers for layer in range(layers)]"
  rope_type: proportional
  rope_share: 0.25
  global_head_dim: 2 * head_dim
  keys_as_values: false     # where a layer sees all
  global_kv_heads: kv_heads
  shared_layers: 0          # so many last layers reuse the latest keys and values of their kind
  double_wide: false        # and have twice the MLP
  layer_embedding: 16       # features for each layer; 0 for none
  layer_vocab: vocab
  mixture: false
  routed: "[mixture for layer in range(layers)]"
require:
  - not sliding[layers - 1]
  - rope_type == 'proportional'
  - keys_as_values or global_kv_heads == kv_heads
  - 0 <= shared_layers < layers
  - "false in [sliding[layer] for layer in range(layers - shared_layers)]"
  - "(true in sliding) == (true in [sliding[layer] for layer in range(layers - shared_layers)])"
blocks:
  attention:
    in: [x, earlier_keys, earlier_values]
    with:
      head_dim: head_dim if sliding[index] else global_head_dim
      kv_heads: kv_heads if sliding[index] else global_kv_heads
      rope_share: 1 if sliding[index] else rope_share
      reuses: index >= layers - shared_layers
    nodes:
      v_norm: {op: rms_norm, in: "k_proj if keys_as_values and not sliding[index] else v_proj", eps: eps, gain: false}
      attend: {in: [q, &keys earlier_keys if reuses else k, &values earlier_values if reuses else v_norm]}
    out: {result: o_proj, keys: *keys, values: *values}
  mlp:
    with:
      ffn: 2 * ffn if double_wide and index >= layers - shared_layers else ffn
  decoder:
    in: [x, balance_before, load_before, z_before, local_keys, local_values, global_keys, global_values]
    with:
      is_local: sliding[index]
    nodes:
      self_attn: {in: "[input_layernorm, local_keys, local_values] if is_local else [input_layernorm, global_keys, global_values]"}
      post_attention_layernorm: {in: self_attn.result}

      mlp: {block: mlp, in: pre_feedforward_layernorm}
      post_feedforward_layernorm_1: &norm {op: rms_norm, in: mlp, eps: eps, if: sparse}
      router_norm: {<<: *norm, in: mixed}
      router_input: {op: scale, in: router_norm, factor: 1 / sqrt(hidden)}
      router: {in: router_input}
      expert_scales: {op: parameter, shape: experts, role: norm, init: {constant: 1}}
      scale_table: {op: reshape, in: expert_scales, shape: [experts, 1]}
      chosen_rows: {op: embedding, in: router.0, weight: scale_table}
      chosen_scales: {op: select, in: chosen_rows, axis: -1}
      gates: {op: multiply, in: [router.1, chosen_scales], in_fp32: true}
      pre_feedforward_layernorm_2: {<<: *norm, in: mixed}
      moe: {block: experts, in: [pre_feedforward_layernorm_2, router.0, gates], if: sparse}
      post_feedforward_layernorm_2: {<<: *norm, in: moe}
      both: {op: add, in: [post_feedforward_layernorm_1, post_feedforward_layernorm_2], if: sparse}
      post_feedforward_layernorm: {in: both}

      own_embedding: {op: select, in: layer_embeddings, axis: 2, index: index}
      per_layer_input_gate: {op: linear, in: y, features: "max(layer_embedding, 1)"}
      opened: {op: activation, in: per_layer_input_gate}
      gated: {op: multiply, in: [opened, own_embedding]}
      per_layer_projection: {op: linear, in: gated, features: hidden}
      post_per_layer_input_norm: {op: rms_norm, in: per_layer_projection, eps: eps}
      enriched: {op: add, in: [y, post_per_layer_input_norm], if: layer_embedding}

      layer_scalar: {op: parameter, shape: 1, role: norm, init: {constant: 1}}
      untrained: {op: stop_gradient, in: layer_scalar}
      result: {op: multiply, in: [enriched, untrained]}
    out:
      hidden: result
      local_keys: self_attn.keys if is_local else local_keys
      local_values: self_attn.values if is_local else local_values
      global_keys: global_keys if is_local else self_attn.keys
      global_values: global_values if is_local else self_attn.values
nodes:
  embed_tokens_per_layer:
    op: embedding
    in: input_ids
    rows: layer_vocab
    features: layers * max(layer_embedding, 1)
    padding_row: padding_row if 0 <= padding_row < layer_vocab else null
    split: vocab
  by_layer: {op: reshape, in: embed_tokens_per_layer, shape: [batch, seq, layers, -1]}
  looked_up: {op: scale, in: by_layer, factor: sqrt(layer_embedding)}
  per_layer_model_projection: {op: linear, in: scaled, features: [layers, "max(layer_embedding, 1)"]}
  projected: {op: scale, in: per_layer_model_projection, factor: 1 / sqrt(hidden)}
  per_layer_projection_norm: {op: rms_norm, in: projected, eps: eps}
  layer_sums: {op: add, in: [per_layer_projection_norm, looked_up]}
  layer_embeddings: {op: scale, in: layer_sums, factor: sqrt(0.5)}
  layers: {in: [scaled, null, null, null, null, null, null, null]}

huggingface:
  model_type: gemma4_text
  keys:
    sliding_window: {default: 512}
    attention_k_eq_v: {with: keys_as_values, default: false}
    num_kv_shared_layers: {with: shared_layers, default: 0}
    use_double_wide_mlp: {with: double_wide, default: false}
    hidden_size_per_layer_input: {with: layer_embedding, default: 256}
    vocab_size_per_layer_input: {with: layer_vocab, default: 262144}
    enable_moe_block: {with: mixture, default: false}
    query_pre_attn_scalar: null
    num_local_experts: null
    num_experts_per_tok: null
    output_router_logits: null
    router_aux_loss_coef: null
  per_layer: [head_dim, num_key_value_heads]
  let:
    scores: false
    rope: rope_parameters.full_attention
    rope_kind: "'proportional'"  # of which the default is the case that turns all
    rope_unknown: rope_parameters and (rope.rope_type not in ['proportional', 'default'] or not rope_parameters.sliding_attention)
    rope_stretch: rope.rope_type == 'proportional' and rope.factor or 1
    slides: "[(layer_types[layer] == 'sliding_attention' if layer_types else (layer + 1) % 6 != 0) and layer + 1 < num_hidden_layers
              for layer in range(num_hidden_layers)]"
    last: num_hidden_layers - 1
    wide: (per_layer.head_dim[last] or head_dim or 256) if per_layer else global_head_dim or 512
    few: (per_layer.num_key_value_heads[last] if per_layer else attention_k_eq_v and num_global_key_value_heads) or num_key_value_heads or 4
  refuse:
    rope_scaling: rope_scaling
    use_bidirectional_attention: use_bidirectional_attention not in [null, 'vision']
    per_layer_config:  # may set only what all the layers that see all have in common
      "per_layer and false in [[per_layer.head_dim[layer] or head_dim or 256, per_layer.num_key_value_heads[layer] or num_key_value_heads or 4] ==
       ([head_dim or 256, num_key_value_heads or 4] if slides[layer] else [wide, few]) for layer in range(num_hidden_layers)]"
  read:
    sliding: slides
    global_head_dim: wide
    global_kv_heads: few
    rope_theta: rope.rope_theta
    local_rope_theta: local_rope.rope_theta
    rope_share: null if not rope else rope.rope_type == 'proportional' and rope.partial_rotary_factor or 1
    rope_original_length: null
    experts: num_experts
    active_experts: top_k_experts
    expert_ffn: moe_intermediate_size
    balance: null  # only training needs these
    balance_weight: null
  dormant:
    rope_original_length: null
  write:
    architectures: ["'Gemma4ForCausalLM'"]
    per_layer_config: null
    global_head_dim: global_head_dim
    num_global_key_value_heads: global_kv_heads if keys_as_values else null
    num_experts: experts if mixture else null
    top_k_experts: active_experts if mixture else null
    moe_intermediate_size: expert_ffn if mixture else null
    rope_parameters:
      full_attention:
        {rope_type: rope_type, rope_theta: rope_theta * 1.0, partial_rotary_factor: rope_share * 1.0, factor: null if rope_factor == 1 else rope_factor * 1.0}
      sliding_attention: {rope_type: "'default'", rope_theta: local_rope_theta * 1.0}
    rope_scaling: null
    rope_theta: null
    rope_local_base_freq: null
  stacked:
    "*.experts.gate_up_proj": ["*.moe.experts.gate_proj.weight", "*.moe.experts.up_proj.weight"]
    "*.experts.down_proj": "*.moe.experts.down_proj.weight"
  names:
    "*.layer_scalar.weight": model.*.layer_scalar
    "*.router.weight": model.*.router.proj.weight
    "*.router_norm.weight": model.*.router.scale
    "*.expert_scales.weight": model.*.router.per_expert_scale
  fused_experts:
    model.*.mlp.experts.gate_up_proj: null
    model.*.mlp.experts.down_proj: null
    model.*.experts.gate_up_proj: ["*.moe.experts.gate_proj.weight", "*.moe.experts.up_proj.weight"]
    model.*.experts.down_proj: "*.moe.experts.down_proj.weight"
  # Folders may have keys and values for the layers that reuse others.
  optional: [lm_head.*, "*.k_proj.*", "*.v_proj.*", "*.k_norm.*"]
