#include "kernels/builtin.hpp"

#include "kernels/families.hpp"
#include "kernels/mixers.hpp"

namespace keel {

void add_builtin_kernels(Registry& registry) {
  kernels::add_arithmetic_kernels(registry);
  kernels::add_adapter_kernels(registry);
  kernels::add_attention_kernels(registry);
  kernels::add_broadcast_kernels(registry);
  kernels::add_causal_conv_kernels(registry);
  kernels::add_delta_rule_kernels(registry);
  kernels::add_elementwise_kernels(registry);
  kernels::add_embedding_kernels(registry);
  kernels::add_entropy_kernel(registry);
  kernels::add_grouped_linear_kernels(registry);
  kernels::add_linear_kernels(registry);
  kernels::add_loss_kernels(registry);
  kernels::add_norm_kernels(registry);
  kernels::add_position_ids_kernel(registry);
  kernels::add_rope_kernels(registry);
  kernels::add_routing_kernels(registry);
  kernels::add_shape_kernels(registry);
  kernels::add_softmax_kernels(registry);
  kernels::add_take_tokens_kernels(registry);
}

}  // namespace keel
