#include "plan/verify/representatives.hpp"

#include <algorithm>
#include <set>

namespace keel {
namespace {

/// What can make ranks differ.
struct Differences {
  std::map<std::pair<Shape, std::vector<int>>, Placements>
      tensors;                  // by shape and split dimensions
  std::set<int> first_differs;  // axes on which the first rank does work that the others do not
  std::set<int> all_differ;

  void add(StepGraph const& stage) {
    for (auto const& tensor : stage.tensors) {
      std::vector<int> dims;
      for (auto const placement : tensor.placements)
        dims.push_back(placement.is_split() ? placement.dim : -1);
      tensors.try_emplace({tensor.type.shape, dims}, tensor.placements);
    }
    for (auto const& node : stage.nodes) {
      auto const* const reshard = node.as<work::Reshard>();
      if (reshard != nullptr &&
          stage.tensors[node.inputs[0]].placements[reshard->axis] == Placement::replicated() &&
          stage.tensors[node.outputs[0]].placements[reshard->axis].is_partial()) {
        first_differs.insert(reshard->axis);
      }
    }
  }

  void add(Design const& design) {
    all_differ.insert(design.arrangement.stage_axis);
    for (auto const& bucket : design.buckets.list) {
      auto const& policy = design.policies[bucket.parameters[0]];
      if (bucket.frozen) continue;
      if (bucket.whole_owner >= 0) all_differ.insert(design.arrangement.storage_axis);
      if (policy.optimizer->sums == 0) continue;
      for (int axis = 0; axis < std::ssize(bucket.replicated); ++axis) first_differs.insert(axis);
    }
  }
};

}  // namespace

std::vector<int> find_representatives(Design const& design,
                                      std::map<Purpose, std::vector<StepGraph>> const& stages) {
  Differences differences;
  differences.add(design);
  for (auto const& [purpose, graphs] : stages) {
    for (auto const& stage : graphs) differences.add(stage);
  }

  auto const& mesh = design.job.mesh;
  std::map<Shape, int> first_with;
  std::vector<int> representatives;
  for (int rank = 0; rank < mesh.ranks(); ++rank) {
    Seat const seat{mesh.degrees(), mesh.coordinates(rank)};
    Shape key;
    for (int axis = 0; axis < std::ssize(seat.coordinates); ++axis) {
      auto const coordinate = seat.coordinates[axis];
      if (differences.all_differ.contains(axis)) key.push_back(coordinate);
      if (differences.first_differs.contains(axis)) key.push_back(std::min(coordinate, 1));
    }
    for (auto const& [described, placements] : differences.tensors) {
      auto const shape = window_of(described.first, placements, seat).shape;
      key.insert(key.end(), shape.begin(), shape.end());
    }
    representatives.push_back(first_with.try_emplace(std::move(key), rank).first->second);
  }
  return representatives;
}

}  // namespace keel
