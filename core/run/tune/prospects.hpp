#pragma once

#include <functional>

#include "run/tune/shortlist.hpp"

namespace keel {

struct SpaceSurvey {
  std::int64_t settings = 0;  // that were estimated
  bool is_complete = true;
  /// For each of the space's strategies. Unset if it has a budget, or does not suit the model.
  std::vector<std::optional<Replaying>> replaying;
};

/// Estimates every setting, and ranks those that no plainer one on the same mesh outdoes. Once it
/// has any, `goes_on` is asked before each mesh. Throws the first refusal if none is possible.
SpaceSurvey rank_prospects(SearchSpace const& space, ModelCosts& model, TrainSpec const& train,
                           MachineProfile const& room, Shortlist& shortlist,
                           std::function<bool()> const& goes_on);

}  // namespace keel
