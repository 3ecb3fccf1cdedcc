extends: gguf/llama
architecture: smollm3
refuse:
  rope_type: scaling not in ['none', 'linear', 'yarn']
  rotary: rotary != [(layer + 1) % 4 != 0 for layer in range(layers)]
  attention_bias: attention_bias
  mlp_bias: mlp_bias
