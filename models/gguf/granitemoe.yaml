extends: [gguf/granite, gguf/parts/experts]
architecture: granitemoe
