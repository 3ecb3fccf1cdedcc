extends: [gguf/llama, gguf/parts/unpaired, gguf/parts/experts]
architecture: olmoe
refuse:
  normalise: normalise
  tied: tied
  kv_heads: kv_heads != heads
