# Granite-MoE: a Granite with experts, each layer's stored in two tensors.
extends: [granite, parts/experts]
nodes:
  layers: {in: [scaled, null, null, null]}

huggingface:
  model_type: granitemoe
  write:
    architectures: ["'GraniteMoeForCausalLM'"]
  stacked:
    "*.mlp.input_linear.weight": ["*.mlp.experts.gate_proj.weight", "*.mlp.experts.up_proj.weight"]
  names:
    "*.router.weight": model.*.block_sparse_moe.router.layer.weight
    "*.mlp.input_linear.weight": model.*.block_sparse_moe.input_linear.weight
    "*.mlp.experts.down_proj.weight": model.*.block_sparse_moe.output_linear.weight
  loaded_names:
    "*.router.weight": model.*.block_sparse_moe.router.weight
  fused_experts:
    model.*.mlp.experts.gate_up_proj: null
    model.*.mlp.experts.down_proj: null
    model.*.block_sparse_moe.experts.gate_up_proj: ["*.mlp.experts.gate_proj.weight", "*.mlp.experts.up_proj.weight"]
    model.*.block_sparse_moe.experts.down_proj: "*.mlp.experts.down_proj.weight"
