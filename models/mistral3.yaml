# Mistral Small 3.1 and 3.2: a Mistral, in a folder with a tower for images.
extends: mistral
huggingface:
  model_type: mistral3
  tower:
    config: text_config
    model_type: mistral
    architectures: {MistralForCausalLM: Mistral3ForConditionalGeneration}
    names: {model.*: language_model.model.*, lm_head.*: language_model.lm_head.*}
    loaded_names: {model.*: model.language_model.*}
    others: [vision_tower.*, multi_modal_projector.*, model.vision_tower.*, model.multi_modal_projector.*]
