# SmolLM3: a Llama with no positions in every fourth layer.
extends: [llama, parts/layer_types]
with:
  rope_theta: 2000000
  rotary: "[(layer + 1) % 4 != 0 for layer in range(layers)]"  # for each layer, whether it has RoPE
blocks:
  attention:
    nodes:
      q: {if: "rotary[index]"}
      k: {if: "rotary[index]"}

huggingface:
  model_type: smollm3
  keys:
    pad_token_id: {default: 128004}
    num_key_value_heads: {default: 4}
    tie_word_embeddings: {default: true}
  let:
    scores: architectures and 'SmolLM3ForSequenceClassification' in architectures
    has_rope:  # for all its name, 1 in no_rope_layers means that RoPE is on
      "[on != 0 for on in no_rope_layers or [(layer + 1) % (no_rope_layer_interval or 4) for layer in range(num_hidden_layers)]]"
    slides: "[not on for on in has_rope]"
  read:
    rotary: has_rope
  dormant:
    sliding: slides if true in slides else null
  write:
    architectures: ["'SmolLM3ForSequenceClassification' if head == 'reward' else 'SmolLM3ForCausalLM'"]
    no_rope_layers: "[1 if rotary[layer] else 0 for layer in range(layers)]"
