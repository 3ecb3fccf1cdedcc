#pragma once

#include <string>
#include <vector>

#include "store/hub_mapping.hpp"

namespace keel {

/// Consecutive elements of a parameter that a Hugging Face folder holds in one tensor.
struct StoredRun {
  std::vector<std::string> names;  // that the tensor may have, the preferred first
  Shape shape;                     // of that whole tensor
  std::int64_t first = 0;          // in the parameter
  std::int64_t first_stored = 0;
  std::int64_t count = 0;
  /// The last two dimensions of `shape` are [inputs, outputs]. `first_stored` counts as if they
  /// were not.
  bool transposed = false;
};

/// Null if the graph has none of that name.
Parameter const* find_parameter(Graph const& graph, std::string const& name);

/// All of a parameter, in order. It is one run, unless it is a stack of experts' matrices.
std::vector<StoredRun> stored_runs(HubMapping const& mapping, Graph const& graph,
                                   Parameter const& parameter);

/// The same, as Transformers holds experts once it has loaded them, and may save them. Nothing for
/// any other parameter.
std::vector<StoredRun> fused_runs(HubMapping const& mapping, Graph const& graph,
                                  Parameter const& parameter);

}  // namespace keel
