#pragma once

#include <keel/registry.hpp>

namespace keel {

/// Adds the forward and gradient kernels of the built-in ops.
void add_builtin_kernels(Registry& registry);

}  // namespace keel
