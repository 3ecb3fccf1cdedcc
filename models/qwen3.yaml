# Qwen3: a Qwen2 that normalises each head's query and key, and has no biases.
extends: qwen2
with:
  attention_bias: false
blocks:
  attention:
    nodes:
      q_norm: {op: rms_norm, in: q_proj, eps: eps}
      k_norm: {op: rms_norm, in: k_proj, eps: eps}
      q: {in: q_norm}
      k: {in: k_norm}
      o_proj: {bias: attention_bias}

huggingface:
  model_type: qwen3
  keys:
    head_dim: {default: 128}
    attention_bias: {with: attention_bias, default: false}
  let:
    scores: architectures and 'Qwen3ForSequenceClassification' in architectures
  write:
    architectures: ["'Qwen3ForSequenceClassification' if head == 'reward' else 'Qwen3ForCausalLM'"]
