# The first Qwen: like Llama, but with one biased projection for query, key and value.
with:
  vocab: 256
  hidden: 256
  layers: 4
  heads: 4
  head_dim: hidden / heads
  ffn: 64 * ceil(hidden / 24)  # half of the published intermediate_size
  eps: 1e-6
  tied: false                  # the head reuses the embedding
  embedding_dropout: 0
  attention_dropout: 0
  rope_theta: 10000
  init_std: 0.02
require:
  - heads > 0 and (head_dim != hidden / heads or hidden % heads == 0)
  - head_dim % 2 == 0
task: causal_lm
init: {normal: init_std}
inputs:
  input_ids: {dtype: int32, shape: [batch, seq]}
  labels: {dtype: int32, shape: [batch, seq]}

blocks:
  attention:
    in: [x]
    tag: full_attn
    nodes:
      c_attn: {op: linear, in: x, features: [3, heads, head_dim], bias: true, split: column, tag: attention_column_ln}
      query: {op: select, in: c_attn, axis: 2, index: 0}
      key: {op: select, in: c_attn, axis: 2, index: 1}
      v: {op: select, in: c_attn, axis: 2, index: 2}
      q: {op: rope, in: query, theta: rope_theta}
      k: {op: rope, in: key, theta: rope_theta}
      attend: {op: attention, in: [q, k, v], causal: true, dropout: attention_dropout, tag: [flash_attn, core_attn]}
      c_proj: {op: linear, in: attend, features: hidden, split: row, tag: attention_row_ln}
    out: c_proj
  mlp:
    in: [x]
    nodes:
      w1: {op: linear, in: x, features: ffn, split: column, tag: mlp_column_ln}
      w2: {op: linear, in: x, features: ffn, split: column, tag: mlp_column_ln}
      act: {op: swiglu, in: [w2, w1]}
      c_proj: {op: linear, in: act, features: hidden, split: row, tag: mlp_row_ln}
    out: c_proj
  decoder:
    in: [x]
    nodes:
      ln_1: {op: rms_norm, in: x, eps: eps}
      attn: {block: attention, in: ln_1}
      mixed: {op: add, in: [x, attn]}
      ln_2: {op: rms_norm, in: mixed, eps: eps}
      mlp: {block: mlp, in: ln_2}
      y: {op: add, in: [mixed, mlp]}
    out: y

nodes:
  wte: {op: embedding, in: input_ids, rows: vocab, features: hidden, split: vocab}
  drop: {op: dropout, in: wte, rate: embedding_dropout}
  h: {block: decoder, in: drop, repeat: layers}
  ln_f: {op: rms_norm, in: h, eps: eps}
  lm_head: {op: linear, in: ln_f, features: vocab, weight: wte.weight if tied else null, split: vocab}
  loss: {op: cross_entropy, in: [lm_head, labels]}
loss: loss
logits: lm_head

huggingface:
  model_type: qwen
  keys:
    vocab_size: vocab
    hidden_size: hidden
    num_hidden_layers: layers
    num_attention_heads: heads
    kv_channels: {with: head_dim, default: hidden_size // num_attention_heads}
    layer_norm_epsilon: {with: eps, default: 1e-6}
    tie_word_embeddings: {with: tied, default: false}
    emb_dropout_prob: {with: embedding_dropout, default: 0}
    attn_dropout_prob: {with: attention_dropout, default: 0}
    rotary_emb_base: {with: rope_theta, default: 10000}
    initializer_range: {with: init_std, default: 0.02}
  # use_dynamic_ntk and use_logn_attn act only in inference, beyond seq_length.
  refuse:
    is_causal: is_causal != null and not is_causal  # which overrules the attention of every family
    rotary_pct: (rotary_pct or 1) != 1
    no_bias: no_bias == false
    scale_attn_weights: scale_attn_weights == false
  read:
    ffn: (intermediate_size or 22016) // 2
  write:
    architectures: ["'QWenLMHeadModel'"]
    intermediate_size: 2 * ffn
  names:
    lm_head.*: lm_head.*
    "*": [transformer.*, "*"]
  copies: {wte.weight: lm_head.weight}
  optional: ["*.rotary_emb.inv_freq"]
