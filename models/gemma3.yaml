# Gemma 3 from 4B on: the model for text, in a folder with one for images.
extends: gemma3_text
require: not logit_cap  # which Transformers ignores here
huggingface:
  model_type: gemma3
  tower:
    config: text_config
    model_type: gemma3_text
    defaults: {vocab_size: 262208, hidden_size: 2304, intermediate_size: 9216, num_hidden_layers: 26,
               num_attention_heads: 8, max_position_embeddings: 131072}
    architectures:
      Gemma3ForCausalLM: Gemma3ForConditionalGeneration
      Gemma3TextForSequenceClassification: Gemma3ForSequenceClassification
    names: {model.*: language_model.model.*, lm_head.*: language_model.lm_head.*}
    loaded_names: {model.*: model.language_model.*}
    others: [vision_tower.*, multi_modal_projector.*, model.vision_tower.*, model.multi_modal_projector.*]
