# Turns a Llama's MLP into a mixture of experts.
with:
  experts: 8
  active_experts: 2
  expert_ffn: ffn
  normalise: true        # a token's gates add up to 1
  routed: "[true for layer in range(layers)]"  # for each layer, whether it has experts
  balance: false         # adds the balancing loss
  balance_weight: 0.001
  router_z_weight: 0     # above 0, adds the routers' z-loss
inputs:
  attention_mask: {dtype: int32, shape: [batch, seq]}

blocks:
  experts:
    in: [x, choices, gates]
    nodes:
      experts.gate_proj: &projection
        {op: grouped_linear, in: [x, choices], experts: experts, features: expert_ffn, split: column, tag: mlp_column_ln}
      experts.up_proj: *projection
      gate: {op: activation, in: experts.gate_proj, if: activation != 'silu'}
      act: {op: swiglu if activation == 'silu' else multiply, in: [gate, experts.up_proj]}
      experts.down_proj:
        {op: grouped_linear, in: [act, choices, gates], experts: experts, features: hidden, split: row, tag: mlp_row_ln}
    out: experts.down_proj
  decoder:
    # Beside the hidden state, each layer hands on the routers' figures so far.
    in: [x, balance_before, load_before, z_before]
    with:
      sparse: routed[index]
      follows: "true in [routed[layer] for layer in range(index)]"
    nodes:
      router: {op: route, in: post_attention_layernorm, experts: experts, active: active_experts, normalise: normalise}
      mlp:
        block: "'experts' if sparse else 'mlp'"
        in: "[post_attention_layernorm, router.0, router.1] if sparse else post_attention_layernorm"
      imbalance: {op: imbalance, in: [router.2, router.0, attention_mask]}
      balance_sum: {op: add, in: [imbalance.0, balance_before], if: follows}
      load_sum: {op: add, in: [imbalance.1, load_before], if: follows}
      normaliser: {op: logsumexp, in: router.2}
      z: {op: square, in: normaliser}
      z_sum: {op: add, in: [z, z_before], if: follows}
    out:
      hidden: y
      balance: balance_sum if sparse else balance_before
      load: load_sum if sparse else load_before
      z: z_sum if sparse else z_before

nodes:
  layers: {in: [embed_tokens, null, null, null]}
  norm: {in: layers.hidden}
  mean_balance: &mean
    {op: scale, in: layers.balance, factor: "1 / sum([routed[layer] for layer in range(layers)])", if: true in routed}
  mean_load: {<<: *mean, in: layers.load}
  mean_z: {<<: *mean, in: layers.z}
loss:
  lm: loss if head == 'lm' else null
  reward: {node: score if head == 'reward' else null, count: attention_mask}
  balance: {node: mean_balance if balance else null, weight: balance_weight, count: attention_mask}
  router_z: {node: mean_z if router_z_weight else null, weight: router_z_weight, count: attention_mask}
  expert_load: {node: mean_load, weight: 0, count: attention_mask}  # only logged

huggingface:
  keys:
    num_local_experts: {with: experts, default: num_experts}
    num_experts_per_tok: active_experts
    output_router_logits: {with: balance, default: false}
    router_aux_loss_coef: {with: balance_weight, default: 0.001}
    mlp_bias: null
  read:
    router_z_weight: null  # only training needs it
  write:
    num_experts: experts if config.num_experts else null
  names:
    "*.router.weight": model.*.mlp.gate.weight
    "*.experts.gate_proj.weight": model.*.experts.#.gate_proj.weight
    "*.experts.up_proj.weight": model.*.experts.#.up_proj.weight
    "*.experts.down_proj.weight": model.*.experts.#.down_proj.weight
  fused_experts:
    model.*.mlp.experts.gate_up_proj: ["*.mlp.experts.gate_proj.weight", "*.mlp.experts.up_proj.weight"]
    model.*.mlp.experts.down_proj: "*.mlp.experts.down_proj.weight"
