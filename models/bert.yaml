# BERT: a post-norm encoder with learned positions and token types, and a choice of heads.
with:
  vocab: 30522
  hidden: 768
  layers: 12
  heads: 12
  ffn: 4 * hidden
  positions: 512
  token_types: 2
  activation: gelu
  eps: 1e-12
  causal: false
  padding_row: 0      # this token's embedding gets no gradient from lookups; -1 for none
  head: masked_lm     # or classifier, multi_label, regression, tokens
  tied: true          # the masked-LM head reuses the embedding
  classes: 2          # of the classifier
  dropout: 0
  attention_dropout: dropout
  classifier_dropout: dropout
  init_std: 0.02
require:
  - heads > 0 and hidden % heads == 0
  - seq <= positions
  - head in ['masked_lm', 'classifier', 'multi_label', 'regression', 'tokens']
task:
  (causal_lm if causal else masked_lm) if head == 'masked_lm' else classification if head == 'classifier' else
  token_classification if head == 'tokens' else head
init: {normal: init_std}
inputs:
  input_ids: {dtype: int32, shape: [batch, seq]}
  token_type_ids: {dtype: int32, shape: [batch, seq]}
  attention_mask: {dtype: int32, shape: [batch, seq]}  # 0 marks padding
  labels: {dtype: int32, shape: "[batch, seq] if head in ['masked_lm', 'tokens'] else [batch]"}

blocks:
  self_attention:
    in: [x, mask]
    tag: full_attn
    nodes:
      query: &projection
        {op: linear, in: x, features: [heads, hidden / heads], bias: true, split: column, tag: attention_column_ln}
      key: *projection
      value: *projection
      attend: {op: attention, in: [query, key, value, mask], causal: causal, dropout: attention_dropout, tag: [flash_attn, core_attn]}
    out: attend
  encoder:
    in: [x, mask]
    nodes:
      attention.self: {block: self_attention, in: [x, mask]}
      attention.output.dense: {op: linear, in: attention.self, features: hidden, bias: true, split: row, tag: [attention_row_ln, full_attn]}
      attention.output.drop: {op: dropout, in: attention.output.dense, rate: dropout}
      attention.output.sum: {op: add, in: [x, attention.output.drop]}
      attention.output.LayerNorm: {op: layer_norm, in: attention.output.sum, eps: eps}
      intermediate.dense: {op: linear, in: attention.output.LayerNorm, features: ffn, bias: true, split: column, tag: mlp_column_ln}
      intermediate.act: {op: activation, in: intermediate.dense}
      output.dense: {op: linear, in: intermediate.act, features: hidden, bias: true, split: row, tag: mlp_row_ln}
      output.drop: {op: dropout, in: output.dense, rate: dropout}
      output.sum: {op: add, in: [attention.output.LayerNorm, output.drop]}
      output.LayerNorm: {op: layer_norm, in: output.sum, eps: eps}
    out: output.LayerNorm

nodes:
  embeddings.word_embeddings:
    op: embedding
    in: input_ids
    rows: vocab
    features: hidden
    padding_row: padding_row if padding_row >= 0 else null
    split: vocab
  embeddings.token_type_embeddings: {op: embedding, in: token_type_ids, rows: token_types, features: hidden}
  embeddings.position_embeddings: {op: position_embedding, in: input_ids, rows: positions, features: hidden}
  embeddings.sum:
    op: add
    in: [embeddings.word_embeddings, embeddings.token_type_embeddings, embeddings.position_embeddings]
  embeddings.LayerNorm: {op: layer_norm, in: embeddings.sum, eps: eps}
  embeddings.drop: {op: dropout, in: embeddings.LayerNorm, rate: dropout}
  encoder.layer: {block: encoder, in: [embeddings.drop, attention_mask], repeat: layers}

  # All heads are written out. Those that `scores` does not pick are dropped, with their parameters.
  cls.predictions.transform.dense: {op: linear, in: encoder.layer, features: hidden, bias: true}
  cls.predictions.transform.act: {op: activation, in: cls.predictions.transform.dense}
  cls.predictions.transform.LayerNorm: {op: layer_norm, in: cls.predictions.transform.act, eps: eps}
  cls.predictions:
    op: linear
    in: cls.predictions.transform.LayerNorm
    features: vocab
    weight: embeddings.word_embeddings.weight if tied else null
    bias: true
    split: vocab

  pooler.first: {op: select, in: encoder.layer, axis: 1, index: 0}
  pooler.dense: {op: linear, in: pooler.first, features: hidden, bias: true}
  pooler.act: {op: tanh, in: pooler.dense}
  pooler.drop: {op: dropout, in: encoder.layer if head == 'tokens' else pooler.act, rate: classifier_dropout}
  classifier: {op: linear, in: pooler.drop, features: 1 if head == 'regression' else classes, bias: true}

  loss: {op: cross_entropy, in: [&scores cls.predictions if head == 'masked_lm' else classifier, labels]}
  correct: {op: correct, in: [*scores, labels]}
loss: classifier if head in ['multi_label', 'regression'] else loss  # those objectives make their own
logits: *scores
metrics:
  accuracy: correct if head in ['classifier', 'tokens'] else null

huggingface:
  model_type: bert
  keys:
    vocab_size: vocab
    hidden_size: hidden
    num_hidden_layers: layers
    num_attention_heads: heads
    intermediate_size: ffn
    max_position_embeddings: {with: positions, default: 512}
    type_vocab_size: {with: token_types, default: 2}
    layer_norm_eps: {with: eps, default: 1e-12}
    is_decoder: {with: causal, default: false}
    tie_word_embeddings: {with: tied, default: true}
    hidden_dropout_prob: {with: dropout, default: 0.1}
    attention_probs_dropout_prob: {with: attention_dropout, default: 0.1}
    classifier_dropout: {with: classifier_dropout, default: 0.1 if hidden_dropout_prob == null else hidden_dropout_prob}
    initializer_range: {with: init_std, default: 0.02}
    hidden_act:
      with: activation
      default: "'gelu'"
      values: {gelu: gelu, gelu_python: gelu, gelu_new: gelu_tanh, gelu_fast: gelu_tanh, gelu_pytorch_tanh: gelu_tanh,
               quick_gelu: quick_gelu, relu: relu, relu2: relu2, silu: silu, swish: silu, tanh: tanh, sigmoid: sigmoid}
  let:
    classifies: architectures and 'BertForSequenceClassification' in architectures
    tags: architectures and 'BertForTokenClassification' in architectures
  refuse:
    is_causal: is_causal != null and (not is_causal) != (not is_decoder)
    position_embedding_type: position_embedding_type not in [null, 'absolute']
    problem_type: classifies and problem_type == 'regression' and num_labels != 1
  read:
    padding_row: pad_token_id
    head: >-
      'tokens' if tags else 'masked_lm' if not classifies else
      'multi_label' if problem_type == 'multi_label_classification' else 'regression' if num_labels == 1 else 'classifier'
    classes: num_labels if (classifies or tags) and (num_labels != 1 or problem_type == 'multi_label_classification') else null
  dormant:
    classes: num_labels if (num_labels or 0) > 1 else null
  write:
    architectures:
      - "'BertForTokenClassification' if head == 'tokens' else 'BertForSequenceClassification' if head != 'masked_lm' else
        'BertLMHeadModel' if causal else 'BertForMaskedLM'"
    num_labels: null if head == 'masked_lm' else 1 if head == 'regression' else classes
    problem_type: "'multi_label_classification' if head == 'multi_label' else 'regression' if head == 'regression' else null"
    pad_token_id: padding_row if padding_row >= 0 else null
  names:
    cls.predictions.weight: cls.predictions.decoder.weight
    cls.predictions.bias: [cls.predictions.decoder.bias, cls.predictions.bias]
    cls.*: cls.*
    classifier.*: classifier.*
    "*": [bert.*, "*"]
  old_names: {LayerNorm.weight: LayerNorm.gamma, LayerNorm.bias: LayerNorm.beta}
  repeated: [cls.predictions.bias]  # Transformers has it in two places
  copies: {embeddings.word_embeddings.weight: cls.predictions.decoder.weight}
  optional: [cls.*, classifier.*, "*pooler.*", "*embeddings.position_ids", "*embeddings.token_type_ids"]
