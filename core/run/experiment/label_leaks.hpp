#pragma once

#include <keel/graph.hpp>

namespace keel {

/// Throws an InputError if a model can read the answers that it is scored on. Such a model reaches
/// a very low loss, and learns nothing.
void refuse_label_leaks(Graph const& graph, Position const& model);

}  // namespace keel
