# Gemma 3's text model: norms before and after each branch and on each head, gains of 1 + weight,
# and five layers with a window and a RoPE of their own to each one that sees all.
extends: [llama, parts/layer_types]
with:
  activation: gelu_tanh
  window: 4096
  sliding: "[(layer + 1) % 6 != 0 for layer in range(layers)]"
  rope_theta: 1000000
  local_rope_theta: 10000
  plus_one: true
  score_divisor: head_dim  # scores are divided by its root
  logit_cap: 0             # 0 for none
require: window > 0
blocks:
  attention:
    with:
      rope_theta: local_rope_theta if sliding[index] else rope_theta
      rope_type: "'none' if sliding[index] else rope_type"
    nodes:
      q_norm: &norm {op: rms_norm, in: q_proj, eps: eps, plus_one: plus_one}
      k_norm: {<<: *norm, in: k_proj}
      q: {in: q_norm}
      k: {in: k_norm}
      attend: {scale: 1 / sqrt(score_divisor)}
  decoder:
    nodes:
      input_layernorm: {plus_one: plus_one}
      post_attention_layernorm: {<<: *norm, in: self_attn}
      mixed: {in: [x, post_attention_layernorm]}
      pre_feedforward_layernorm: {<<: *norm, in: mixed}
      mlp: {in: pre_feedforward_layernorm}
      post_feedforward_layernorm: {<<: *norm, in: mlp}
      y: {in: [mixed, post_feedforward_layernorm]}
nodes:
  root: {op: constant, value: sqrt(hidden)}  # rounded to the run's precision, as Gemma was trained
  scaled: {op: multiply, in: [embed_tokens, root]}
  layers: {in: scaled}
  norm: {plus_one: plus_one}
  capped: {op: soft_cap, in: lm_head, cap: logit_cap, if: logit_cap}
  loss: {in: [capped, labels]}
logits: score if head == 'reward' else capped

huggingface:
  model_type: gemma3_text
  keys:
    pad_token_id: {default: 0}
    num_key_value_heads: {default: 4}
    head_dim: {default: 256}
    tie_word_embeddings: {default: true}
    sliding_window: {with: window, default: 4096}
    query_pre_attn_scalar: {with: score_divisor, default: 256}
    final_logit_softcapping: {with: logit_cap, default: 0, if_null: 0}
    hidden_activation:
      with: activation
      default: "'gelu_pytorch_tanh'"
      values: {gelu_pytorch_tanh: gelu_tanh, gelu_new: gelu_tanh, gelu: gelu, relu: relu, silu: silu}
    hidden_act: null
    mlp_bias: null
  let:
    scores: architectures and 'Gemma3TextForSequenceClassification' in architectures
    rope: rope_scaling or rope_parameters.full_attention
    local_rope: rope_parameters.sliding_attention
    windowed: true
    slides: "[(layer + 1) % (sliding_window_pattern or 6) != 0 for layer in range(num_hidden_layers)]"
  refuse:
    rope_parameters: rope_unknown or (local_rope.rope_type or 'default') != 'default' or (local_rope.partial_rotary_factor or 1) != 1
    use_bidirectional_attention: use_bidirectional_attention
    sliding_window: null
  read:
    window: null
    rope_theta: rope.rope_theta or rope_parameters.full_attention.rope_theta or rope_theta
    local_rope_theta: local_rope.rope_theta or rope_local_base_freq
  write:
    architectures: ["'Gemma3TextForSequenceClassification' if head == 'reward' else 'Gemma3ForCausalLM'"]
    rope_local_base_freq: local_rope_theta
    use_sliding_window: null
