# Phi-3 and Phi-4: a Llama with dropout on its branches, whose projections are stored stacked.
extends: llama
with:
  tied: false
  eps: 1e-5
  residual_dropout: 0
blocks:
  decoder:
    nodes:
      resid_attn_dropout: {op: dropout, in: self_attn, rate: residual_dropout}
      mixed: {in: [x, resid_attn_dropout]}
      resid_mlp_dropout: {op: dropout, in: mlp, rate: residual_dropout}
      y: {in: [mixed, resid_mlp_dropout]}

huggingface:
  model_type: phi3
  keys:
    pad_token_id: {default: 32000}
    rms_norm_eps: {default: 1e-5}
    sliding_window: {with: window, default: 0, if_null: 0}
    resid_pdrop: {with: residual_dropout, default: 0}
    attention_bias: null
    mlp_bias: null
  let:
    scores: architectures and 'Phi3ForSequenceClassification' in architectures
    rope_kind: "'longrope' if (rope.rope_type or rope.type) in ['su', 'yarn'] else rope.rope_type or rope.type or 'default'"
    rope_unknown: rope_kind not in ['default', 'longrope']
    rope_length: original_max_position_embeddings or 4096
  refuse:
    partial_rotary_factor: null
  read:
    rope_share: rope.partial_rotary_factor or partial_rotary_factor
  write:
    architectures: ["'Phi3ForSequenceClassification' if head == 'reward' else 'Phi3ForCausalLM'"]
    partial_rotary_factor: rope_share * 1.0
  stacked:
    "*.qkv_proj.weight": ["*.q_proj.weight", "*.k_proj.weight", "*.v_proj.weight"]
    "*.gate_up_proj.weight": ["*.gate_proj.weight", "*.up_proj.weight"]
