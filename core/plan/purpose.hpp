#pragma once

#include <keel/graph.hpp>
#include <string_view>

#include "graph/measures.hpp"

namespace keel {

/// What one plan makes of a job's graph. Only the nodes that its results need run.
struct Purpose {
  std::string_view name;
  /// Those that it totals: the first so many of `all_means`. Null for none.
  std::vector<Mean> (*means)(Graph const&) = nullptr;
  bool trains = false;       // it goes on to the loss's gradients and the update
  bool only_counts = false;  // it finds how many items each mean has, and needs no weights
  bool fetches_logits = false;

  bool operator==(Purpose const& other) const { return name == other.name; }

  static Purpose const train, evaluate, predict, count, decode;
};

inline constexpr Purpose Purpose::train{"train", training_means, true};
inline constexpr Purpose Purpose::evaluate{"evaluate", all_means};
inline constexpr Purpose Purpose::predict{.name = "predict", .fetches_logits = true};
inline constexpr Purpose Purpose::count{.name = "count", .means = loss_means, .only_counts = true};
/// One pass over the new tokens of some texts, which draws their next; see plan/decoding.hpp.
inline constexpr Purpose Purpose::decode{"decode"};

}  // namespace keel
