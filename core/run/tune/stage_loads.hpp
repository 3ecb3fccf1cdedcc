#pragma once

#include <keel/layout.hpp>
#include <vector>

namespace keel {

/// How many there are of each unit of a short model.
using UnitCounts = std::vector<double>;

/// What a stage holds of its micro-batches at one time.
struct InFlight {
  UnitCounts awaiting_backward;
  UnitCounts awaiting_weight_gradients;
};

struct StageLoad {
  UnitCounts units;
  std::vector<InFlight> peaks;  // the times at which it may hold the most
};

/// A pipeline, in terms that hold whatever the other axes do.
struct StageLoads {
  std::vector<StageLoad> heaviest;  // without those that do and hold no more than another
  int stages = 1;
  int chunks = 1;
  /// How much longer a step is than the busiest stage's work, in its micro-batches.
  double bubble = 0;
};

/// `counts` says what each of the problem's units consists of.
StageLoads stage_loads(Stages const& stages, LayoutProblem const& problem,
                       std::vector<UnitCounts> const& counts);

/// A job without a pipeline.
StageLoads single_stage(UnitCounts const& counts);

}  // namespace keel
