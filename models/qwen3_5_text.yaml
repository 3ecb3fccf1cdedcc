# Qwen3.5 and 3.6: three layers in four follow the gated delta rule, and the fourth attends through
# a gate. Gains are 1 + weight, except the one that follows the delta rule.
extends: llama
with:
  tied: false
  recurrent: "[(layer + 1) % 4 != 0 for layer in range(layers)]"  # whether a layer has the delta rule
  key_heads: kv_heads  # these five are the delta rule's
  value_heads: heads
  key_dim: head_dim
  value_dim: key_dim
  conv_width: 4
  rope_share: 0.25
  rope_type: yarn
require:
  - key_heads > 0 and value_heads % key_heads == 0
  - rope_type == 'yarn'
blocks:
  attention:
    nodes:
      q_proj: {features: [heads, 2 * head_dim]}
      halves: {op: split, in: q_proj, parts: 2}
      q_norm: &norm {op: rms_norm, in: halves.0, eps: eps, plus_one: true}
      k_norm: {<<: *norm, in: k_proj}
      q: {in: q_norm}
      k: {in: k_norm}
      gate: {op: sigmoid, in: halves.1}
      gated: {op: multiply, in: [attend, gate]}
      o_proj: {in: gated}
  delta:
    in: [x]
    tag: full_attn
    nodes:
      in_proj_q: &projection {op: linear, in: x, features: [key_heads, key_dim], split: column, tag: attention_column_ln}
      in_proj_k: *projection
      in_proj_v: {<<: *projection, features: [value_heads, value_dim]}
      in_proj_z: {<<: *projection, features: [value_heads, value_dim]}
      in_proj_b: {<<: *projection, features: value_heads}
      in_proj_a: {<<: *projection, features: value_heads}
      conv_q: &conv {op: causal_conv, in: in_proj_q, width: conv_width}
      conv_k: {<<: *conv, in: in_proj_k}
      conv_v: {<<: *conv, in: in_proj_v}
      q: {op: activation, in: conv_q}
      k: {op: activation, in: conv_k}
      v: {op: activation, in: conv_v}
      strength: {op: sigmoid, in: in_proj_b}
      # The rate of decay is exp(A_log) * softplus(a + dt_bias), in fp32.
      A_log: {op: parameter, shape: value_heads, init: {uniform: log(16)}, in_fp32: true}
      dt_bias: {op: parameter, shape: value_heads, init: {constant: 1}, in_fp32: true}
      wide: {op: cast, in: in_proj_a, dtype: fp32}
      shifted: {op: add, in: [wide, dt_bias]}
      interval: {op: softplus, in: shifted}
      pace: {op: exp, in: A_log}
      rate: {op: multiply, in: [interval, pace]}
      recall: {op: delta_rule, in: [q, k, v, rate, strength], tag: [flash_attn, core_attn]}
      norm: {op: rms_norm, in: recall, eps: eps}
      gated: {op: swiglu, in: [in_proj_z, norm]}
      out_proj: {op: linear, in: gated, features: hidden, split: row, tag: attention_row_ln}
    out: out_proj
  decoder:
    nodes:
      input_layernorm: {plus_one: true}
      self_attn: {if: "not recurrent[index]"}
      linear_attn: {block: delta, in: input_layernorm, if: "recurrent[index]"}
      mixed: {in: [x, "linear_attn if recurrent[index] else self_attn"]}
      post_attention_layernorm: {plus_one: true}
nodes:
  norm: {plus_one: true}

huggingface:
  model_type: qwen3_5_text
  keys:
    num_key_value_heads: {default: 4}
    head_dim: {default: 256}
    linear_num_key_heads: {with: key_heads, default: 16}
    linear_num_value_heads: {with: value_heads, default: 32}
    linear_key_head_dim: {with: key_dim, default: 128}
    linear_value_head_dim: {with: value_dim, default: 128}
    linear_conv_kernel_dim: {with: conv_width, default: 4}
    mlp_bias: null
  let:
    scores: architectures and 'Qwen3_5TextForSequenceClassification' in architectures
    rope_unknown: rope_kind not in ['default', 'yarn']
  refuse:
    layer_types: "false in [kind in ['linear_attention', 'full_attention'] for kind in layer_types or []]"
    partial_rotary_factor: null
  read:
    rope_share: rope.partial_rotary_factor or partial_rotary_factor
    recurrent:
      "[kind == 'linear_attention' for kind in layer_types] if layer_types else
      [(layer + 1) % (full_attention_interval or 4) != 0 for layer in range(num_hidden_layers)]"
  write:
    architectures: ["'Qwen3_5TextForSequenceClassification' if head == 'reward' else 'Qwen3_5ForCausalLM'"]
    layer_types: "['linear_attention' if recurrent[layer] else 'full_attention' for layer in range(layers)]"
    partial_rotary_factor: rope_share * 1.0
    rope_theta: "null"
    rope_scaling: {if: false}
    rope_parameters:
      rope_type: "'default' if rope_factor == 1 and not rope_magnitude else 'yarn'"
      rope_theta: rope_theta
      partial_rotary_factor: rope_share * 1.0
      factor: null if rope_factor == 1 and not rope_magnitude else rope_factor * 1.0
      original_max_position_embeddings: null if rope_factor == 1 and not rope_magnitude else rope_original_length
      beta_fast: rope_beta_fast
      beta_slow: rope_beta_slow
      truncate: rope_truncate
      attention_factor: rope_magnitude
      # These tell an image's rows from its columns. In text, both are the position.
      mrope_section: config.rope_scaling.mrope_section or config.rope_parameters.mrope_section
      mrope_interleaved: config.rope_scaling.mrope_interleaved or config.rope_parameters.mrope_interleaved
  names:
    "*.A_log.weight": model.*.A_log
    "*.dt_bias.weight": model.*.dt_bias
    "*": [model.*, model.language_model.*, "*"]
  stacked:
    "*.in_proj_qkv.weight": ["*.in_proj_q.weight", "*.in_proj_k.weight", "*.in_proj_v.weight"]
    "*.conv1d.weight": ["*.conv_q.weight", "*.conv_k.weight", "*.conv_v.weight"]
  kept_in_fp32: "*.A_log.weight"
  depthwise: "*.linear_attn.conv_*"
  optional: [lm_head.*, score.*, mtp.*, model.visual.*]
