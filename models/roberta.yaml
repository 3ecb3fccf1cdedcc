# RoBERTa: a BERT whose positions count on from the padding id, with heads of its own.
extends: bert
with:
  vocab: 50265
  positions: 514
  token_types: 1
  eps: 1e-5
  padding_row: 1
require: 0 <= padding_row < positions - seq
nodes:
  embeddings.positions: {op: position_ids, in: input_ids, padding_id: padding_row}
  embeddings.position_embeddings:
    {op: embedding, in: embeddings.positions, rows: positions, features: hidden, padding_row: padding_row}

  cls.predictions.transform.dense: null
  cls.predictions.transform.act: null
  cls.predictions.transform.LayerNorm: null
  cls.predictions: null
  lm_head.dense: {op: linear, in: encoder.layer, features: hidden, bias: true}
  lm_head.act: {op: gelu, in: lm_head.dense}
  lm_head.layer_norm: {op: layer_norm, in: lm_head.act, eps: eps}
  lm_head:
    {op: linear, in: lm_head.layer_norm, features: vocab, weight: embeddings.word_embeddings.weight if tied else null, bias: true, split: vocab}

  pooler.dense: null
  pooler.act: null
  pooler.drop: {in: encoder.layer if head == 'tokens' else pooler.first}
  classifier.dense: {op: linear, in: pooler.drop, features: hidden, bias: true}
  classifier.act: {op: tanh, in: classifier.dense}
  classifier.drop: {op: dropout, in: classifier.act, rate: classifier_dropout}
  classifier.out_proj: {op: linear, in: classifier.drop, features: 1 if head == 'regression' else classes, bias: true}

  loss: {in: [&scores lm_head if head == 'masked_lm' else classifier if head == 'tokens' else classifier.out_proj, labels]}
  correct: {in: [*scores, labels]}
loss: classifier.out_proj if head in ['multi_label', 'regression'] else loss
logits: *scores

huggingface:
  model_type: roberta
  let:
    classifies:
      architectures and ('RobertaForSequenceClassification' in architectures or 'XLMRobertaForSequenceClassification' in architectures)
    tags: architectures and ('RobertaForTokenClassification' in architectures or 'XLMRobertaForTokenClassification' in architectures)
  write:
    architectures:
      - "'RobertaForTokenClassification' if head == 'tokens' else 'RobertaForSequenceClassification' if head != 'masked_lm' else
        'RobertaForCausalLM' if causal else 'RobertaForMaskedLM'"
  names:
    lm_head.weight: lm_head.decoder.weight
    lm_head.bias: [lm_head.decoder.bias, lm_head.bias]
    lm_head.*: lm_head.*
    "*": [roberta.*, "*"]
  repeated: [lm_head.bias]
  copies: {embeddings.word_embeddings.weight: lm_head.decoder.weight}
  optional: [lm_head.*, classifier.*, "*pooler.*", "*embeddings.position_ids", "*embeddings.token_type_ids"]
