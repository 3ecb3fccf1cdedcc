#pragma once

#include <string>
#include <vector>

#include "../support/trainer.hpp"
#include "plan/report/summary.hpp"

namespace keel::test {

/// A small Llama whose sizes suit every mesh of up to four ranks an axis.
TrainerSetup small_llama(std::vector<std::string> const& overrides = {});

/// What a setup would compile on any number of ranks, without running it.
Job job_of(TrainerSetup const& setup, int ranks);

/// A rank's calls of one kind of collective in a step, among those whose label starts with
/// `prefix`.
Traffic total_traffic(RankSummary const& rank, std::string const& kind,
                      std::string const& prefix = "");

}  // namespace keel::test
