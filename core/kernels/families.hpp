#pragma once

#include <keel/registry.hpp>

namespace keel::kernels {

void add_arithmetic_kernels(Registry& registry);
void add_adapter_kernels(Registry& registry);
void add_attention_kernels(Registry& registry);
void add_broadcast_kernels(Registry& registry);
void add_elementwise_kernels(Registry& registry);
void add_embedding_kernels(Registry& registry);
void add_entropy_kernel(Registry& registry);
void add_grouped_linear_kernels(Registry& registry);
void add_linear_kernels(Registry& registry);
void add_loss_kernels(Registry& registry);
void add_norm_kernels(Registry& registry);
void add_position_ids_kernel(Registry& registry);
void add_rope_kernels(Registry& registry);
void add_routing_kernels(Registry& registry);
void add_shape_kernels(Registry& registry);
void add_softmax_kernels(Registry& registry);
void add_take_tokens_kernels(Registry& registry);

}  // namespace keel::kernels
