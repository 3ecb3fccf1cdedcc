#pragma once

#include <vector>

#include "plan/sharding/policy.hpp"

namespace keel {

/// What the layouts decided, checked and put together.
struct MeshLayout {
  std::vector<AxisLayout> axes;
  std::vector<int> storage_axes;  // whose ranks share buckets as `storage` says; innermost first
  BucketStorage storage;
  int stage_axis = -1;
  int stages = 1;
  int chunks = 1;
  std::vector<int> chunk_of_node;
  std::vector<std::vector<Segment>> order;  // for each stage
  bool runs_halves_apart = false;           // of some backward pass

  int stage_of_chunk(int chunk) const { return chunk % stages; }
  int stage_at(std::vector<int> const& coordinates) const {
    return stage_axis < 0 ? 0 : coordinates[stage_axis];
  }
};

/// What all of a job's layouts are told. Each axis has its own units, degree and options.
LayoutProblem layout_problem(Job const& job);

/// One layout's answer, checked. It puts the axis's degree and options into `problem`.
AxisLayout arrange_axis(MeshAxis const& axis, LayoutProblem& problem);

MeshLayout arrange(Job const& job, std::vector<ParameterPolicy> const& policies);

}  // namespace keel
