# Mistral: a Llama with a window on every layer.
extends: llama
with:
  tied: false
  window: 4096

huggingface:
  model_type: mistral
  keys:
    num_key_value_heads: {default: 8}
    sliding_window: {with: window, default: 4096, if_null: 0}
    attention_bias: null
    mlp_bias: null
  let:
    scores: architectures and 'MistralForSequenceClassification' in architectures
  refuse:
    layer_types: layer_types  # with which Transformers takes it for another family
  write:
    architectures: ["'MistralForSequenceClassification' if head == 'reward' else 'MistralForCausalLM'"]
