#pragma once

#include "graph/scope.hpp"

namespace keel {

/// Reads a model file's `loss`, `metrics` and `logits`, once its nodes are built.
void read_results(Loading& loading, Value const& model, Names const& names);

}  // namespace keel
