#pragma once

#include <keel/registry.hpp>

// The kernels of recurrent layers.
namespace keel::kernels {

void add_causal_conv_kernels(Registry& registry);
void add_delta_rule_kernels(Registry& registry);

}  // namespace keel::kernels
