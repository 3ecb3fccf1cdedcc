#pragma once

#include <keel/graph.hpp>

namespace keel::objectives {

/// In the nodes whose names begin so. Without a prefix LoRA's, which the user has asked for, stays.
inline void switch_dropout_off(Graph& graph, std::string const& prefix = "") {
  for (auto& node : graph.nodes) {
    if (!node.name.starts_with(prefix)) continue;
    if (!node.attrs["dropout"].is_null()) node.attrs = node.attrs.with("dropout", 0.0);
    if (node.op->name == "dropout" && (!prefix.empty() || !node.name.ends_with("/lora_dropout")))
      node.attrs = node.attrs.with("rate", 0.0);
  }
}

}  // namespace keel::objectives
