# Gemma 4 as it is published: the model for text, in a folder with those for images and sound.
extends: gemma4_text
huggingface:
  model_type: gemma4
  tower:
    config: text_config
    model_type: gemma4_text
    architectures: {Gemma4ForCausalLM: Gemma4ForConditionalGeneration}
    loaded_names: {model.*: model.language_model.*}
    others: [model.vision_tower.*, model.embed_vision.*, model.audio_tower.*, model.embed_audio.*]
