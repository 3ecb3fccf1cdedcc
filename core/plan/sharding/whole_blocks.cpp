#include "plan/sharding/whole_blocks.hpp"

#include <fmt/core.h>

namespace keel {
namespace {

/// Whether `degree` parts of a dimension are all whole blocks. `shape` is what outer axes leave.
bool parts_are_blocks(Shape const& shape, int dim, int degree, std::int64_t block) {
  auto const inner = elements({shape.begin() + dim + 1, shape.end()});
  return inner % block == 0 ||
         (shape[dim] % degree == 0 && shape[dim] / degree * inner % block == 0);
}

}  // namespace

void keep_blocks_whole(MeshLayout& mesh_layout, Mesh const& mesh,
                       std::vector<ParameterPolicy> const& policies,
                       std::vector<std::string>& notes) {
  std::vector<std::vector<ParameterPolicy const*>> kept(mesh.axes.size());
  for (auto const& policy : policies) {
    if (policy.block() == 1) continue;
    auto const& whole = policy.info.shape;
    std::vector<std::int64_t> parts(whole.size(), 1);
    for (std::size_t axis = 0; axis < mesh.axes.size(); ++axis) {
      auto const degree = mesh.axes[axis].degree;
      auto& pinned = mesh_layout.axes[axis].placements[policy.info.name];
      if (!pinned.is_split() || degree == 1) continue;
      auto left = whole;
      left[pinned.dim] /= parts[pinned.dim];
      if (parts_are_blocks(left, pinned.dim, degree, policy.block())) {
        parts[pinned.dim] *= degree;
      } else {
        pinned = Placement::replicated();
        kept[axis].push_back(&policy);
      }
    }
  }
  for (std::size_t axis = 0; axis < kept.size(); ++axis) {
    if (kept[axis].empty()) continue;
    auto const& first = *kept[axis].front();
    notes.push_back(fmt::format(
        "parallel.{} leaves {}{} whole on each rank: {} parts of {} would cut through blocks of {}",
        mesh.axes[axis].layout->name, first.info.name,
        kept[axis].size() == 1 ? "" : fmt::format(" and {} more", kept[axis].size() - 1),
        mesh.axes[axis].degree, to_string(first.info.shape), first.block()));
  }
}

}  // namespace keel
