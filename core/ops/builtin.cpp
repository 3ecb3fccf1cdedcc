#include "ops/builtin.hpp"

#include "ops/rules.hpp"

namespace keel {

void add_builtin_ops(Registry& registry) {
  ops::add_arithmetic_ops(registry);
  ops::add_adapter_ops(registry);
  ops::add_attention_op(registry);
  ops::add_broadcast_ops(registry);
  ops::add_causal_conv_op(registry);
  ops::add_delta_rule_op(registry);
  ops::add_elementwise_ops(registry);
  ops::add_embedding_ops(registry);
  ops::add_entropy_op(registry);
  ops::add_grouped_linear_op(registry);
  ops::add_linear_ops(registry);
  ops::add_loss_ops(registry);
  ops::add_matmul_op(registry);
  ops::add_norm_ops(registry);
  ops::add_position_ids_op(registry);
  ops::add_rope_op(registry);
  ops::add_routing_ops(registry);
  ops::add_shape_ops(registry);
  ops::add_softmax_ops(registry);
  ops::add_source_ops(registry);
  ops::add_sum_tokens_op(registry);
  ops::add_take_tokens_op(registry);
}

}  // namespace keel
