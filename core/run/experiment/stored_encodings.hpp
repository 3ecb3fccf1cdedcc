#pragma once

#include <set>
#include <string>

#include "run/experiment/model_source.hpp"

namespace keel {

/// The parameters that the model's folder or checkpoint holds in nf4.
std::set<std::string> stored_in_nf4(ModelSource const& model, Graph const& graph);

/// Leaves those of them in nf4 that the spec can never have trained. Their values stay the same.
void keep_in_nf4(Graph& graph, std::set<std::string> const& stored, Spec const& spec);

}  // namespace keel
