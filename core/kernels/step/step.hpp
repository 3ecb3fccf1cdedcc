#pragma once

#include <keel/registry.hpp>

namespace keel {

/// Adds the kernels that plan/step_kernels.hpp describes.
void add_step_kernels(Registry& registry);
/// That of plan/draw.hpp, which is among them.
void add_draw_kernel(Registry& registry);
/// Likewise, those for train.same_bits.
void add_fixed_order_kernels(Registry& registry);

}  // namespace keel
