#pragma once

#include <keel/graph.hpp>
#include <memory>

#include "store/tensor_source.hpp"

namespace keel {

/// `stored`, for a `graph` whose vocabulary is larger. A parameter keeps its rows, and each new one
/// is their mean, so that a new token starts out as likely as an average one.
std::unique_ptr<TensorSource> grow_weights(std::unique_ptr<TensorSource> stored,
                                           Graph const& graph);

}  // namespace keel
