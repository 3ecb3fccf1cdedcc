extends: [gguf/llama, gguf/parts/unpaired]
architecture: qwen3
refuse:
  head_dim: null
