refuse:
  normalise: not normalise
  routed: false in routed
keys:
  feed_forward_length: expert_ffn
  expert_count: experts
  expert_used_count: active_experts
tensors:
  layers.N.router: blk.N.ffn_gate_inp
  layers.N.mlp.experts.gate_proj: blk.N.ffn_gate_exps
  layers.N.mlp.experts.up_proj: blk.N.ffn_up_exps
  layers.N.mlp.experts.down_proj: blk.N.ffn_down_exps
exact: "*.ffn_gate_inp"  # stays fp32
