# XLM-R: a RoBERTa with a larger vocabulary.
extends: roberta
with:
  vocab: 250002

huggingface:
  model_type: xlm-roberta
  write:
    architectures:
      - "'XLMRobertaForTokenClassification' if head == 'tokens' else 'XLMRobertaForSequenceClassification' if head != 'masked_lm' else
        'XLMRobertaForCausalLM' if causal else 'XLMRobertaForMaskedLM'"
