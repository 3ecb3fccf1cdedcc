# Qwen2 and Qwen2.5: a Llama whose query, key and value projections have biases.
extends: [llama, parts/layer_types]
with:
  tied: false
  attention_bias: true
blocks:
  attention:
    nodes:
      o_proj: {bias: false}

huggingface:
  model_type: qwen2
  keys:
    num_key_value_heads: {default: "min(32, num_attention_heads)"}
    attention_bias: null
    mlp_bias: null
  let:
    scores: architectures and 'Qwen2ForSequenceClassification' in architectures
    slides: "windowed and [layer >= (28 if max_window_layers == null else max_window_layers) for layer in range(num_hidden_layers)]"
  dormant:
    sliding:
      "[layer >= max_window_layers for layer in range(num_hidden_layers)] if 0 < (max_window_layers or 0) < num_hidden_layers else null"
  write:
    architectures: ["'Qwen2ForSequenceClassification' if head == 'reward' else 'Qwen2ForCausalLM'"]
