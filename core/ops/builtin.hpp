#pragma once

#include <keel/registry.hpp>

namespace keel {

/// Adds the definitions of the ops that every model file may use.
void add_builtin_ops(Registry& registry);

}  // namespace keel
