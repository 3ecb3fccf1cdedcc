# Qwen3.5 and 3.6 as they are published: the model for text, in a folder with one for images.
extends: qwen3_5_text
huggingface:
  model_type: qwen3_5
  tower:
    config: text_config
    model_type: qwen3_5_text
    architectures:
      Qwen3_5ForCausalLM: Qwen3_5ForConditionalGeneration
      Qwen3_5TextForSequenceClassification: Qwen3_5ForSequenceClassification
    loaded_names: {model.*: model.language_model.*}
    others: [model.visual.*, mtp.*]
