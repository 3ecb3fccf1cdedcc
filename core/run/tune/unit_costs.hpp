#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "plan/sharding/sharded_job.hpp"
#include "plan/step/step_graph.hpp"

namespace keel {

/// What one micro-batch costs a rank in one unit of the model, apart from storing its weights.
struct UnitCost {
  // Seconds, with the waits for changes of placement.
  double forward = 0;
  double backward = 0;
  double replay = 0;  // if every layer keeps only its inputs

  // Bytes on the device.
  double kept = 0;          // for backward
  double least_kept = 0;    // with those replays
  double layer_inputs = 0;  // of those, what `recompute.offload` moves
  double replayed = 0;      // what the replays of its whole layer bring back at once
  double put_off = 0;       // what its weight gradients read
  double working = 0;       // the most that is alive besides what is kept

  /// Adds a multiple of each of the other's figures.
  void add(UnitCost const& other, double times);
};

struct NodeTime {
  double compute = 0;  // seconds on the compute stream, once the traffic is over
  double traffic = 0;
  int axis = -1;  // of the traffic
};

/// The unit that each of the model's nodes counts for, by name.
struct UnitIndex {
  std::map<std::string, int> of_node;
  int count = 1;
};

/// For a job of one stage.
std::vector<UnitCost> unit_costs(StepGraph const& step, ShardedJob const& sharded,
                                 UnitIndex const& units,
                                 std::function<NodeTime(StepNode const&)> const& time_of);

}  // namespace keel
