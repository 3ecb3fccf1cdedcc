extends: [gguf/llama, gguf/parts/experts]
