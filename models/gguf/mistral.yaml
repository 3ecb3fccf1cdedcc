extends: gguf/llama
