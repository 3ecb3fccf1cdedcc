# Llama 1 to 3 and SmolLM2: pre-norm, grouped-query attention, RoPE, RMSNorm and a gated MLP.
with:
  vocab: 256
  hidden: 256
  layers: 4
  heads: 4
  kv_heads: heads
  head_dim: hidden / heads
  ffn: 64 * ceil(hidden / 24)  # 8/3 of the width, rounded up to a multiple of 64
  activation: silu
  eps: 1e-6
  tied: true                   # the head reuses the embedding
  padding_row: -1              # this token's embedding gets no gradient from lookups; -1 for none
  attention_bias: false
  mlp_bias: false
  attention_dropout: 0
  window: 0                    # how many tokens one sees, itself included; 0 for all
  sliding: null                # for each layer, whether the window applies; null for all
  rope_theta: 10000
  rope_share: 1                # of each head's features that turn
  rope_type: llama3            # or linear, dynamic, yarn, longrope; see `keel plugins` for the rest
  rope_factor: 1
  rope_original_length: 8192
  rope_low_freq_factor: 1
  rope_high_freq_factor: 4
  rope_beta_fast: null
  rope_beta_slow: null
  rope_truncate: null
  rope_short_factor: null
  rope_long_factor: null
  rope_magnitude: null
  init_std: 0.02
  head: lm                     # or reward: one score in place of the logits
require:
  - heads > 0 and (head_dim != hidden / heads or hidden % heads == 0)
  - kv_heads > 0 and heads % kv_heads == 0
  - head_dim % 2 == 0
  - head in ['lm', 'reward']
task: reward if head == 'reward' else causal_lm
init: {normal: init_std}
inputs:
  input_ids: {dtype: int32, shape: [batch, seq]}
  labels: {dtype: int32, shape: [batch, seq]}

blocks:
  attention:
    in: [x]
    tag: full_attn
    nodes:
      q_proj: &projection
        {op: linear, in: x, features: [heads, head_dim], bias: attention_bias, split: column, tag: attention_column_ln}
      k_proj: {<<: *projection, features: [kv_heads, head_dim]}
      v_proj: {<<: *projection, features: [kv_heads, head_dim]}
      q: &rope
        op: rope
        in: q_proj
        theta: rope_theta
        share: rope_share
        scaling: rope_type
        scaling_factor: rope_factor
        original_length: rope_original_length
        low_freq_factor: rope_low_freq_factor
        high_freq_factor: rope_high_freq_factor
        beta_fast: rope_beta_fast
        beta_slow: rope_beta_slow
        truncate: rope_truncate
        short_factor: rope_short_factor
        long_factor: rope_long_factor
        magnitude: rope_magnitude
      k: {<<: *rope, in: k_proj}
      attend:
        op: attention
        in: [q, k, v_proj]
        causal: true
        window: window if sliding == null or sliding[index] else 0
        dropout: attention_dropout
        tag: [flash_attn, core_attn]
      o_proj: {op: linear, in: attend, features: hidden, bias: attention_bias, split: row, tag: attention_row_ln}
    out: o_proj
  mlp:
    in: [x]
    nodes:
      gate_proj: {op: linear, in: x, features: ffn, bias: mlp_bias, split: column, tag: mlp_column_ln}
      up_proj: {op: linear, in: x, features: ffn, bias: mlp_bias, split: column, tag: mlp_column_ln}
      gate: {op: activation, in: gate_proj, if: activation != 'silu'}  # swiglu has its own SiLU
      act: {op: swiglu if activation == 'silu' else multiply, in: [gate, up_proj]}
      down_proj: {op: linear, in: act, features: hidden, bias: mlp_bias, split: row, tag: mlp_row_ln}
    out: down_proj
  decoder:
    in: [x]
    nodes:
      input_layernorm: {op: rms_norm, in: x, eps: eps}
      self_attn: {block: attention, in: input_layernorm}
      mixed: {op: add, in: [x, self_attn]}
      post_attention_layernorm: {op: rms_norm, in: mixed, eps: eps}
      mlp: {block: mlp, in: post_attention_layernorm}
      y: {op: add, in: [mixed, mlp]}
    out: y

nodes:
  embed_tokens:
    op: embedding
    in: input_ids
    rows: vocab
    features: hidden
    padding_row: padding_row if 0 <= padding_row < vocab else null
    split: vocab
  layers: {block: decoder, in: embed_tokens, repeat: layers}
  norm: {op: rms_norm, in: layers, eps: eps}
  lm_head: {op: linear, in: norm, features: vocab, weight: embed_tokens.weight if tied else null, split: vocab}
  loss: {op: cross_entropy, in: [lm_head, labels]}
  score: {op: linear, if: head == 'reward', in: norm if head == 'reward' else null, features: 1}
loss: score if head == 'reward' else loss  # the objective makes the loss of the scores
logits: score if head == 'reward' else lm_head

huggingface:
  model_type: llama
  keys:
    vocab_size: vocab
    hidden_size: hidden
    num_hidden_layers: layers
    num_attention_heads: heads
    num_key_value_heads: {with: kv_heads, default: num_attention_heads}
    head_dim: {with: head_dim, default: hidden_size // num_attention_heads}
    intermediate_size: ffn
    rms_norm_eps: {with: eps, default: 1e-6}
    tie_word_embeddings: {with: tied, default: false}
    pad_token_id: {with: padding_row, default: -1, if_null: -1}
    attention_bias: {with: attention_bias, default: false}
    mlp_bias: {with: mlp_bias, default: false}
    attention_dropout: {with: attention_dropout, default: 0}
    initializer_range: {with: init_std, default: 0.02}
    hidden_act:
      with: activation
      default: "'silu'"
      values: {gelu: gelu, gelu_python: gelu, gelu_new: gelu_tanh, gelu_fast: gelu_tanh, gelu_pytorch_tanh: gelu_tanh,
               quick_gelu: quick_gelu, relu: relu, relu2: relu2, silu: silu, swish: silu, tanh: tanh, sigmoid: sigmoid}
  let:
    scores: architectures and 'LlamaForSequenceClassification' in architectures
    rope: rope_scaling or rope_parameters  # as Transformers 4 and 5 write it
    rope_kind: rope.rope_type or rope.type or 'default'
    rope_unknown:
      rope_kind not in ['default', 'llama3', 'linear', 'dynamic', 'yarn', 'longrope'] or (rope.partial_rotary_factor or 1) != 1
    rope_length:
      max_position_embeddings if rope_kind == 'dynamic' else
      original_max_position_embeddings or rope.original_max_position_embeddings or max_position_embeddings
    rope_stretch:
      rope.factor or (max_position_embeddings / rope_length if rope_kind in ['yarn', 'longrope'] else 1)
  refuse:
    num_labels: scores and num_labels != 1
    is_causal: is_causal != null and not is_causal  # which overrules the attention of every family
    rope_scaling: rope_scaling and rope_unknown
    rope_parameters: rope_unknown
    partial_rotary_factor: (partial_rotary_factor or 1) != 1  # which Transformers ignores here
    rope_interleaved: rope_interleaved
  read:
    head: "'reward' if scores else 'lm'"
    padding_row: vocab_size + pad_token_id if (pad_token_id or 0) < 0 else null  # counted from the end
    rope_theta: rope.rope_theta or rope_theta
    rope_type: rope_kind if rope_kind != 'default' else null
    rope_factor: rope_stretch if rope_kind != 'default' else 1
    rope_original_length: rope_length if rope_kind not in ['default', 'linear'] else null
    rope_low_freq_factor: rope.low_freq_factor
    rope_high_freq_factor: rope.high_freq_factor
    rope_beta_fast: rope.beta_fast or null if rope_kind == 'yarn' else null
    rope_beta_slow: rope.beta_slow or null if rope_kind == 'yarn' else null
    rope_truncate: rope.truncate if rope_kind == 'yarn' else null
    rope_short_factor: rope.short_factor if rope_kind == 'longrope' else null
    rope_long_factor: rope.long_factor if rope_kind == 'longrope' else null
    rope_magnitude:
      null if rope_kind not in ['yarn', 'longrope'] else rope.attention_factor or
      ((10 + rope.mscale * log(rope_stretch)) / (10 + rope.mscale_all_dim * log(rope_stretch))
      if rope_kind == 'yarn' and rope.mscale and rope.mscale_all_dim else null)
  dormant:
    rope_original_length: original_max_position_embeddings or max_position_embeddings
  write:
    architectures: ["'LlamaForSequenceClassification' if head == 'reward' else 'LlamaForCausalLM'"]
    num_labels: 1 if head == 'reward' else null
    max_position_embeddings:
      rope_original_length if rope_type == 'dynamic' else max(seq, config.max_position_embeddings or
      (0 if rope_factor == 1 or rope_type == 'linear' else ceil(rope_original_length * rope_factor)))
    original_max_position_embeddings:  # which wins over the one in rope_scaling
      rope_original_length if rope_type == 'longrope' or rope_factor != 1 and config.original_max_position_embeddings
      else config.original_max_position_embeddings
    rope_theta: rope_theta
    rope_parameters: null
    rope_scaling:
      if: rope_factor != 1 if rope_type == 'llama3' else rope_type != 'none'
      rope_type: rope_type
      factor: rope_factor * 1.0
      original_max_position_embeddings: null if rope_type in ['linear', 'dynamic'] else rope_original_length
      low_freq_factor: rope_low_freq_factor * 1.0 if rope_type == 'llama3' else null
      high_freq_factor: rope_high_freq_factor * 1.0 if rope_type == 'llama3' else null
      beta_fast: rope_beta_fast
      beta_slow: rope_beta_slow
      truncate: rope_truncate
      short_factor: rope_short_factor
      long_factor: rope_long_factor
      attention_factor: rope_magnitude
  names:
    lm_head.*: lm_head.*
    score.*: score.*
    "*": [model.*, "*"]
  copies: {embed_tokens.weight: lm_head.weight}
  optional: [lm_head.*, score.*, "*.rotary_emb.inv_freq"]
