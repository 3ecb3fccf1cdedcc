# DistilBERT: a BERT without token types or dropout after attention, and with a ReLU in its classifier.
extends: bert
with:
  layers: 6
  token_types: null
require: not causal
inputs:
  token_type_ids: null
blocks:
  encoder:
    nodes:
      attention.output.drop: null
      attention.output.sum: {in: [x, attention.output.dense]}
nodes:
  embeddings.token_type_embeddings: null
  embeddings.sum: {in: [embeddings.word_embeddings, embeddings.position_embeddings]}
  pooler.act: {op: relu, in: pooler.dense}
  pooler.drop: {rate: dropout if head == 'tokens' else classifier_dropout}

huggingface:
  model_type: distilbert
  keys:
    dim: hidden
    n_layers: layers
    n_heads: heads
    hidden_dim: ffn
    dropout: {with: dropout, default: 0.1}
    attention_dropout: {with: attention_dropout, default: 0.1}
    seq_classif_dropout: {with: classifier_dropout, default: 0.2}
    activation:
      with: activation
      default: "'gelu'"
      values: {gelu: gelu, gelu_new: gelu_tanh, gelu_pytorch_tanh: gelu_tanh, relu: relu, silu: silu}
    hidden_size: null
    num_hidden_layers: null
    num_attention_heads: null
    intermediate_size: null
    type_vocab_size: null
    layer_norm_eps: null
    is_decoder: null
    hidden_dropout_prob: null
    attention_probs_dropout_prob: null
    classifier_dropout: null
    hidden_act: null
  let:
    classifies: architectures and 'DistilBertForSequenceClassification' in architectures
    tags: architectures and 'DistilBertForTokenClassification' in architectures
  refuse:
    is_causal: is_causal
    is_decoder: is_decoder
  write:
    architectures:
      - "'DistilBertForTokenClassification' if head == 'tokens' else 'DistilBertForMaskedLM' if head == 'masked_lm' else
        'DistilBertForSequenceClassification'"
  names:
    encoder.*.attention.self.query.weight: distilbert.transformer.*.attention.q_lin.weight
    encoder.*.attention.self.query.bias: distilbert.transformer.*.attention.q_lin.bias
    encoder.*.attention.self.key.weight: distilbert.transformer.*.attention.k_lin.weight
    encoder.*.attention.self.key.bias: distilbert.transformer.*.attention.k_lin.bias
    encoder.*.attention.self.value.weight: distilbert.transformer.*.attention.v_lin.weight
    encoder.*.attention.self.value.bias: distilbert.transformer.*.attention.v_lin.bias
    encoder.*.attention.output.dense.weight: distilbert.transformer.*.attention.out_lin.weight
    encoder.*.attention.output.dense.bias: distilbert.transformer.*.attention.out_lin.bias
    encoder.*.attention.output.LayerNorm.weight: distilbert.transformer.*.sa_layer_norm.weight
    encoder.*.attention.output.LayerNorm.bias: distilbert.transformer.*.sa_layer_norm.bias
    encoder.*.intermediate.dense.weight: distilbert.transformer.*.ffn.lin1.weight
    encoder.*.intermediate.dense.bias: distilbert.transformer.*.ffn.lin1.bias
    encoder.*.output.dense.weight: distilbert.transformer.*.ffn.lin2.weight
    encoder.*.output.dense.bias: distilbert.transformer.*.ffn.lin2.bias
    encoder.*.output.LayerNorm.weight: distilbert.transformer.*.output_layer_norm.weight
    encoder.*.output.LayerNorm.bias: distilbert.transformer.*.output_layer_norm.bias
    cls.predictions.transform.dense.*: vocab_transform.*
    cls.predictions.transform.LayerNorm.*: vocab_layer_norm.*
    cls.predictions.weight: vocab_projector.weight
    cls.predictions.bias: vocab_projector.bias
    pooler.dense.*: pre_classifier.*
    "*": [distilbert.*, "*"]
  repeated: null
  copies: {embeddings.word_embeddings.weight: vocab_projector.weight}
  optional: [vocab_*, cls.*, "*classifier.*", pooler.*, "*embeddings.position_ids"]
