# Qwen3.5 and 3.6 with experts, as they are published: in a folder with a tower for images.
extends: qwen3_5_moe_text
huggingface:
  model_type: qwen3_5_moe
  tower:
    config: text_config
    model_type: qwen3_5_moe_text
    architectures: {Qwen3_5MoeForCausalLM: Qwen3_5MoeForConditionalGeneration}
    loaded_names: {model.*: model.language_model.*}
    others: [model.visual.*, mtp.*]
