#pragma once

#include <keel/graph.hpp>

namespace keel {

/// Whether two graphs compute the same from the same first weights, however their files are
/// written. Tags, split hints and the order of nodes serve recompute and layouts, and do not count.
bool same_model(Graph const& one, Graph const& other);

/// The same for what their logits depend on, whatever their losses.
bool same_predictions(Graph const& one, Graph const& other);

}  // namespace keel
