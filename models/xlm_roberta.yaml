# XLM-R: a RoBERTa with a larger vocabulary.
extends: roberta
with:
  vocab: 250002

huggingface:
  model_type: xlm-roberta
  write:
    architectures:
      - "'XLMRobertaForSequenceClassification' if head == 'classifier' else 'XLMRobertaForCausalLM' if causal else 'XLMRobertaForMaskedLM'"
