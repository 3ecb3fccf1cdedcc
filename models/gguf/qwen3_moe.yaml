extends: [gguf/qwen3, gguf/parts/experts]
architecture: qwen3moe
keys:
  expert_feed_forward_length: expert_ffn
