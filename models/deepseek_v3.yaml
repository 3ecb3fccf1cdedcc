# DeepSeek-V3: attention through narrow latents, with one rotated key for all heads. After some
# dense layers come a shared expert and routed ones, chosen by biased scores from the best groups.
extends: [llama, parts/shared_expert]
with:
  tied: false
  query_rank: 96      # 0 for queries straight from the input
  kv_rank: 32
  plain_dim: 32       # features of a query and a key that do not turn
  rope_dim: 16        # and those that do
  value_dim: plain_dim
  head_dim: plain_dim + rope_dim
  interleaved: true
  rope_score_gain: 0  # how much YaRN sharpens the scores: mscale_all_dim
  dense_layers: 1
  routed: "[layer >= dense_layers for layer in range(layers)]"
  shared_experts: 1
  shared_ffn: shared_experts * expert_ffn
  groups: 1
  active_groups: 1
  gate_scale: 2.5
require:
  - kv_heads == heads
  - head_dim == plain_dim + rope_dim
blocks:
  attention:
    nodes:
      q_proj: {bias: false}
      q_a_proj: {op: linear, in: x, features: "max(query_rank, 1)", bias: attention_bias}
      q_a_layernorm: {op: rms_norm, in: q_a_proj}
      q_b_proj: {op: linear, in: q_a_layernorm, features: [heads, head_dim], split: column, tag: attention_column_ln}
      q: {in: q_b_proj if query_rank else q_proj, skip: plain_dim, interleaved: interleaved}

      k_proj: null
      v_proj: null
      kv_a_proj_with_mqa: {op: linear, in: x, features: kv_rank + rope_dim, bias: attention_bias}
      latent: {op: split, in: kv_a_proj_with_mqa, sizes: [kv_rank, rope_dim]}
      kv_a_layernorm: {op: rms_norm, in: latent.0}
      kv_b_proj: {op: linear, in: kv_a_layernorm, features: [heads, plain_dim + value_dim], split: column, tag: attention_column_ln}
      kv: {op: split, in: kv_b_proj, sizes: [plain_dim, value_dim]}
      one_head: {op: reshape, in: latent.1, shape: [batch, seq, 1, rope_dim]}
      k: {in: one_head, interleaved: interleaved}
      keys: {op: concat, in: [kv.0, k]}
      attend: {in: [q, keys, kv.1], scale: (1 + rope_score_gain * log(rope_factor) / 10) ** 2 / sqrt(head_dim)}
  decoder:
    nodes:
      # 16 bits cannot tell the experts' biases apart.
      router: {score: sigmoid, choice_bias: true, groups: groups, active_groups: active_groups, scale: gate_scale, in_fp32: true}
      imbalance: {score: sigmoid}

huggingface:
  model_type: deepseek_v3
  keys:
    q_lora_rank: {with: query_rank, default: 1536, if_null: 0}
    kv_lora_rank: {with: kv_rank, default: 512}
    qk_nope_head_dim: {with: plain_dim, default: 128}
    qk_rope_head_dim: {with: rope_dim, default: 64}
    v_head_dim: {with: value_dim, default: 128}
    rope_interleave: {with: interleaved, default: true, if_null: false}
    first_k_dense_replace: {with: dense_layers, default: 3}
    moe_intermediate_size: expert_ffn
    n_routed_experts: {with: experts, default: num_local_experts}
    n_shared_experts: {with: shared_experts, default: 1}
    n_group: {with: groups, default: 8}
    topk_group: {with: active_groups, default: 4}
    norm_topk_prob: {with: normalise, default: true, if_null: false}
    routed_scaling_factor: {with: gate_scale, default: 2.5}
    head_dim: null
    num_local_experts: null
    output_router_logits: null
    router_aux_loss_coef: null
  let:
    scores: architectures and 'DeepseekV3ForSequenceClassification' in architectures
  refuse:
    head_dim: head_dim and head_dim != (qk_rope_head_dim or 64)
    scoring_func: scoring_func not in [null, 'sigmoid']
    topk_method: topk_method not in [null, 'noaux_tc']
    moe_layer_freq: moe_layer_freq not in [null, 1]
  read:
    rope_score_gain: rope.mscale_all_dim if rope_kind != 'default' else null
    balance: null  # only training needs these
    balance_weight: null
  write:
    architectures: ["'DeepseekV3ForSequenceClassification' if head == 'reward' else 'DeepseekV3ForCausalLM'"]
    head_dim: rope_dim
    qk_head_dim: head_dim
    rope_interleave: interleaved
    norm_topk_prob: normalise
    routed_scaling_factor: gate_scale * 1.0
    num_nextn_predict_layers: 0
    num_experts: null
    num_local_experts: null
    rope_scaling:
      mscale: config.rope_scaling.mscale or config.rope_parameters.mscale if rope_magnitude else null
      mscale_all_dim: rope_score_gain * 1.0 or null
  names:
    "*.router.choice_bias": model.*.mlp.gate.e_score_correction_bias
    "*.shared_expert.gate_proj.weight": model.*.shared_experts.gate_proj.weight
    "*.shared_expert.up_proj.weight": model.*.shared_experts.up_proj.weight
    "*.shared_expert.down_proj.weight": model.*.shared_experts.down_proj.weight
  kept_in_fp32: ["*.router.choice_bias"]
  optional: [lm_head.*, score.*, "*.rotary_emb.inv_freq", "model.layers.61.*"]  # the last predicts a second token
