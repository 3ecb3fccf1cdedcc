# GPT-2 and nanoGPT: pre-norm, learned positions, LayerNorm and a plain MLP.
with:
  vocab: 50257
  hidden: 768
  layers: 12
  heads: 12
  ffn: 4 * hidden
  positions: 1024
  activation: gelu_tanh
  eps: 1e-5
  bias: true                # in linears and norms
  tied: true                # the head reuses the embedding
  dropout: 0
  embedding_dropout: dropout
  attention_dropout: dropout
  residual_dropout: dropout
  scale_attention: true     # divide scores by sqrt(head_dim)
  scale_by_layer: false     # and by the layer's number, counted from 1
  init_std: 0.02
require:
  - heads > 0 and hidden % heads == 0
  - seq <= positions
task: causal_lm
init: {normal: init_std}
inputs:
  input_ids: {dtype: int32, shape: [batch, seq]}
  labels: {dtype: int32, shape: [batch, seq]}

blocks:
  attention:
    in: [x]
    with:
      head_dim: hidden / heads
      scale: (1 / sqrt(head_dim) if scale_attention else 1) / (index + 1 if scale_by_layer else 1)
    tag: full_attn
    nodes:
      c_attn: {op: linear, in: x, features: [3, heads, head_dim], bias: bias, split: column, tag: attention_column_ln}
      attend: {op: attention, in: c_attn, causal: true, scale: scale, dropout: attention_dropout, tag: [flash_attn, core_attn]}
      c_proj: &residual_projection
        op: linear
        in: attend
        features: hidden
        bias: bias
        init: {normal: init_std / sqrt(2 * layers)}  # the residual stream adds up two for each layer
        split: row
        tag: attention_row_ln
      drop: {op: dropout, in: c_proj, rate: residual_dropout}
    out: drop
  mlp:
    in: [x]
    nodes:
      c_fc: {op: linear, in: x, features: ffn, bias: bias, split: column, tag: mlp_column_ln}
      act: {op: activation, in: c_fc}
      c_proj: {<<: *residual_projection, in: act, tag: mlp_row_ln}
      drop: {op: dropout, in: c_proj, rate: residual_dropout}
    out: drop
  decoder:
    in: [x]
    nodes:
      ln_1: {op: layer_norm, in: x, eps: eps, bias: bias}
      attn: {block: attention, in: ln_1}
      mixed: {op: add, in: [x, attn]}
      ln_2: {op: layer_norm, in: mixed, eps: eps, bias: bias}
      mlp: {block: mlp, in: ln_2}
      y: {op: add, in: [mixed, mlp]}
    out: y

nodes:
  wte: {op: embedding, in: input_ids, rows: vocab, features: hidden, split: vocab}
  wpe: {op: position_embedding, in: input_ids, rows: positions, features: hidden}
  embedded: {op: add, in: [wte, wpe]}
  drop: {op: dropout, in: embedded, rate: embedding_dropout}
  h: {block: decoder, in: drop, repeat: layers}
  ln_f: {op: layer_norm, in: h, eps: eps, bias: bias}
  lm_head: {op: linear, in: ln_f, features: vocab, weight: wte.weight if tied else null, split: vocab}
  loss: {op: cross_entropy, in: [lm_head, labels]}
loss: loss
logits: lm_head

huggingface:
  model_type: gpt2
  keys:
    vocab_size: vocab
    n_embd: hidden
    n_layer: layers
    n_head: heads
    n_inner: {with: ffn, default: 4 * n_embd}
    n_positions: {with: positions, default: 1024}
    layer_norm_epsilon: {with: eps, default: 1e-5}
    tie_word_embeddings: {with: tied, default: true}
    embd_pdrop: {with: embedding_dropout, default: 0.1}
    attn_pdrop: {with: attention_dropout, default: 0.1}
    resid_pdrop: {with: residual_dropout, default: 0.1}
    scale_attn_weights: {with: scale_attention, default: true}
    scale_attn_by_inverse_layer_idx: {with: scale_by_layer, default: false}
    initializer_range: {with: init_std, default: 0.02}
    activation_function:
      with: activation
      default: "'gelu_new'"
      values: {gelu: gelu, gelu_python: gelu, gelu_new: gelu_tanh, gelu_fast: gelu_tanh, gelu_pytorch_tanh: gelu_tanh,
               quick_gelu: quick_gelu, relu: relu, relu2: relu2, silu: silu, swish: silu, tanh: tanh, sigmoid: sigmoid}
  read:
    dropout: 0.1 if resid_pdrop == null else resid_pdrop
  refuse:
    is_causal: is_causal != null and not is_causal  # which overrules the attention of every family
  write:
    architectures: ["'GPT2LMHeadModel'"]
  zero_filled: {bias: true}  # Transformers' GPT-2 always has biases
  names:
    lm_head.*: lm_head.*
    "*": [transformer.*, "*"]
  copies: {wte.weight: lm_head.weight}
  transposed: ["*.c_attn.weight", "*.c_proj.weight", "*.c_fc.weight"]
  optional: ["*.attn.bias", "*.attn.masked_bias"]
