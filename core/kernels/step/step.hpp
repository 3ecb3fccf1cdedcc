#pragma once

#include <keel/registry.hpp>

namespace keel {

/// Adds the kernels that plan/step_kernels.hpp describes.
void add_step_kernels(Registry& registry);

}  // namespace keel
