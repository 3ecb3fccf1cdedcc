extends: [gguf/llama, gguf/parts/unpaired]
architecture: qwen2
refuse:
  attention_bias: null
