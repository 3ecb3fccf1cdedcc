# Qwen3.5 and 3.6 with experts in every layer, beside a shared one that has a gate.
extends: [qwen3_5_text, parts/shared_expert]
with:
  shared_gate: true
require:
  - shared_ffn > 0
  - head == 'lm'  # Transformers has no other

huggingface:
  model_type: qwen3_5_moe_text
  keys:
    num_key_value_heads: {default: 2}
    intermediate_size: null
    num_local_experts: null
    num_experts: experts
    moe_intermediate_size: expert_ffn
    shared_expert_intermediate_size: shared_ffn
  read:
    ffn: null  # no layer has it
  write:
    architectures: ["'Qwen3_5MoeForCausalLM'"]
    num_experts: experts
