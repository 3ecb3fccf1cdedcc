# ModernBERT: BERT's heads on a pre-norm encoder with RoPE, a gated MLP, few biases, and a window on
# two layers in three.
extends: bert
with:
  vocab: 50368
  layers: 22
  ffn: 3 * hidden // 2
  positions: 8192
  token_types: null
  eps: 1e-5
  padding_row: -1
  window: 65          # a token sees those fewer than this many places away
  sliding: "[layer % 3 != 0 for layer in range(layers)]"
  rope_theta: 160000
  local_rope_theta: 10000
  norm_bias: false
  attention_bias: false
  mlp_bias: false
  head_bias: false
  decoder_bias: true
  head_activation: gelu
  pooling: cls        # or mean
  mlp_dropout: dropout
require:
  - not causal
  - window > 0
  - pooling in ['cls', 'mean']
inputs:
  token_type_ids: null

blocks:
  self_attention:
    with:
      theta: local_rope_theta if sliding[index] else rope_theta
    nodes:
      query: {bias: attention_bias}
      key: {bias: attention_bias}
      value: {bias: attention_bias}
      q: {op: rope, in: query, theta: theta}
      k: {op: rope, in: key, theta: theta}
      attend: {in: [q, k, value, mask], window: "window if sliding[index] else 0"}
      Wo: {op: linear, in: attend, features: hidden, bias: attention_bias, split: row, tag: attention_row_ln}
      drop: {op: dropout, in: Wo, rate: attention_dropout}
    out: drop
  encoder: null
  pre_norm:
    in: [x, mask]
    nodes:
      attn_norm: {op: layer_norm, in: x, eps: eps, bias: norm_bias, if: index > 0}
      attn: {block: self_attention, in: [attn_norm, mask]}
      mixed: {op: add, in: [x, attn]}
      mlp_norm: {op: layer_norm, in: mixed, eps: eps, bias: norm_bias}
      mlp.gate: &wide {op: linear, in: mlp_norm, features: ffn, bias: mlp_bias, split: column, tag: mlp_column_ln}
      mlp.up: *wide
      mlp.act: {op: activation, in: mlp.gate}
      mlp.gated: {op: multiply, in: [mlp.act, mlp.up]}
      mlp.drop: {op: dropout, in: mlp.gated, rate: mlp_dropout}
      mlp.Wo: {op: linear, in: mlp.drop, features: hidden, bias: mlp_bias, split: row, tag: mlp_row_ln}
      y: {op: add, in: [mixed, mlp.Wo]}
    out: y

nodes:
  embeddings.token_type_embeddings: null
  embeddings.position_embeddings: null
  embeddings.sum: null
  embeddings.LayerNorm: {in: embeddings.word_embeddings, bias: norm_bias}
  encoder.layer: {block: pre_norm, in: [embeddings.drop, attention_mask], repeat: layers}
  final_norm: {op: layer_norm, in: encoder.layer, eps: eps, bias: norm_bias}

  # Every head begins as the masked-LM head does.
  pooler.first: {in: final_norm}
  pooler.mean: {op: mean_tokens, in: [final_norm, attention_mask]}
  pooler.dense: null
  pooler.act: null
  cls.predictions.transform.dense:
    in: final_norm if head in ['masked_lm', 'tokens'] else pooler.mean if pooling == 'mean' else pooler.first
    bias: head_bias
  cls.predictions.transform.act: {op: head_activation, in: cls.predictions.transform.dense}
  cls.predictions.transform.LayerNorm: {bias: norm_bias}
  cls.predictions: {bias: decoder_bias}
  pooler.drop: {in: cls.predictions.transform.LayerNorm}

huggingface:
  model_type: modernbert
  keys:
    max_position_embeddings: {default: 8192}
    pad_token_id: {with: padding_row, default: 50283, if_null: -1}
    norm_eps: {with: eps, default: 1e-5}
    norm_bias: {with: norm_bias, default: false}
    attention_bias: {with: attention_bias, default: false}
    mlp_bias: {with: mlp_bias, default: false}
    classifier_bias: {with: head_bias, default: false}
    decoder_bias: {with: decoder_bias, default: true}
    embedding_dropout: {with: dropout, default: 0}
    attention_dropout: {with: attention_dropout, default: 0}
    mlp_dropout: {with: mlp_dropout, default: 0}
    classifier_dropout: {default: 0}
    classifier_pooling: {with: pooling, default: "'cls'", values: {cls: cls, mean: mean}}
    hidden_activation: &activation
      with: activation
      default: "'gelu'"
      values: {gelu: gelu, gelu_new: gelu_tanh, gelu_pytorch_tanh: gelu_tanh, relu: relu, silu: silu}
    classifier_activation: {<<: *activation, with: head_activation}
    type_vocab_size: null
    layer_norm_eps: null
    is_decoder: null
    hidden_dropout_prob: null
    attention_probs_dropout_prob: null
    hidden_act: null
  let:
    classifies: architectures and 'ModernBertForSequenceClassification' in architectures
    tags: architectures and 'ModernBertForTokenClassification' in architectures
    ropes: [rope_parameters.full_attention, rope_parameters.sliding_attention]
  refuse:
    is_causal: is_causal
    is_decoder: is_decoder
    position_embedding_type: null  # which Transformers ignores here
    rope_scaling: rope_scaling
    rope_parameters: "false in [(rope.rope_type or 'default') == 'default' for rope in ropes]"
    layer_types: "false in [kind in ['full_attention', 'sliding_attention'] for kind in layer_types or []]"
    sparse_pred_ignore_index: sparse_prediction and sparse_pred_ignore_index not in [null, -100]
  read:
    padding_row: null
    window: (sliding_window or (local_attention or 128) // 2) + 1
    sliding: "[layer_types[layer] == 'sliding_attention' if layer_types else layer % (global_attn_every_n_layers or 3) != 0
               for layer in range(num_hidden_layers)]"
    rope_theta: rope_parameters.full_attention.rope_theta or global_rope_theta
    local_rope_theta: rope_parameters.sliding_attention.rope_theta or local_rope_theta
  write:
    architectures:
      - "'ModernBertForTokenClassification' if head == 'tokens' else 'ModernBertForMaskedLM' if head == 'masked_lm' else
        'ModernBertForSequenceClassification'"
    pad_token_id: null
    local_attention: 2 * (window - 1)
    sliding_window: null
    layer_types: "['sliding_attention' if slides else 'full_attention' for slides in sliding]"
    rope_parameters: null
    global_rope_theta: rope_theta * 1.0
    local_rope_theta: local_rope_theta * 1.0
  stacked:
    "*.Wqkv.weight": ["*.query.weight", "*.key.weight", "*.value.weight"]
    "*.Wqkv.bias": ["*.query.bias", "*.key.bias", "*.value.bias"]
    "*.Wi.weight": ["*.gate.weight", "*.up.weight"]
    "*.Wi.bias": ["*.gate.bias", "*.up.bias"]
  names:
    embeddings.word_embeddings.*: model.embeddings.tok_embeddings.*
    embeddings.LayerNorm.*: model.embeddings.norm.*
    encoder.layer.*: model.layers.*
    cls.predictions.transform.dense.*: head.dense.*
    cls.predictions.transform.LayerNorm.*: head.norm.*
    cls.predictions.weight: decoder.weight
    cls.predictions.bias: decoder.bias
    "*": [model.*, "*"]
  old_names: null
  repeated: null
  copies: {embeddings.word_embeddings.weight: decoder.weight}
  optional: [head.*, decoder.*, cls.*, classifier.*]
