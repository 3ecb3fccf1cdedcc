#pragma once

#include <optional>
#include <string>
#include <vector>

#include "spec/spec.hpp"

namespace keel {

/// A recompute strategy with its options, as `keel tune` tries it.
struct Strategy {
  Chosen<RecomputeDef> chosen;
  /// The option that tells it how much memory to use, or empty. It is named `budget`, or required.
  std::string budget_key = {};

  bool has_budget() const { return !budget_key.empty(); }
};

Strategy strategy_of(Chosen<RecomputeDef> const& chosen);

/// The spec's own; then each of the catalog that can do without further options: with its defaults,
/// and with each other value of one switch or choice. An option named `machine` gets that profile.
std::vector<Strategy> strategies_to_try(Spec const& spec, Catalog const& catalog,
                                        std::string const& machine);

}  // namespace keel
