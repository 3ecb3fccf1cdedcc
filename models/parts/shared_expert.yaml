# Adds to parts/experts an MLP that every token passes.
extends: parts/experts
with:
  shared_ffn: expert_ffn
  shared_gate: false  # a sigmoid of the token scales its result
blocks:
  mlp:
    with: {ffn: ffn}
  experts:
    nodes:
      shared_expert: {block: mlp, in: x, with: {ffn: shared_ffn}}
      shared_expert_gate: {op: linear, in: x, features: 1}
      shared_share: {op: sigmoid, in: shared_expert_gate}
      shared: {op: multiply, in: [shared_expert, shared_share], if: shared_gate}
      sum: {op: add, in: [experts.down_proj, shared]}
    out: sum
