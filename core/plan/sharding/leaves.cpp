#include "plan/sharding/leaves.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "base/arithmetic.hpp"

namespace keel {
namespace {

bool keeps_micro_batches_in_order(std::vector<Segment> const& order) {
  std::map<std::pair<int, Phase>, int> next;  // by chunk
  for (auto const& segment : order) {
    for (auto const phase : {Phase::input_gradient, Phase::weight_gradient}) {
      if (!runs(segment, phase)) continue;
      if (segment.micro_batch != next[{segment.chunk, phase}]++) return false;
    }
  }
  return true;
}

}  // namespace

void refuse_under_same_bits(MeshAxis const& axis, std::string const& reason) {
  throw InputError(
      axis.options["degree"].position(),
      fmt::format("train.same_bits cannot hold under parallel.{}, since {}. Give those "
                  "ranks to parallel.data or parallel.pipeline, or unset the key.",
                  axis.layout->name, reason));
}

void check_leaves(Job const& job, MeshLayout const& mesh_layout, std::vector<std::string>& notes) {
  auto const& batching = job.batching;
  if (!batching.same_bits) return;
  for (int index = 0; index < std::ssize(job.mesh.axes); ++index) {
    auto const& axis = job.mesh.axes[index];
    auto const& pinned = mesh_layout.axes[index].placements;
    auto const is_split = [&](Parameter const& parameter) {
      auto const found = pinned.find(job.graph.tensors[parameter.tensor].name);
      return found != pinned.end() && found->second.is_split();
    };
    if (index == mesh_layout.stage_axis) {
      if (!std::ranges::all_of(mesh_layout.order, keeps_micro_batches_in_order))
        refuse_under_same_bits(axis, "its backward passes do not take the micro-batches in order");
    } else if (axis.degree > 1 && (!axis.layout->splits_batch ||
                                   std::ranges::any_of(job.graph.parameters, is_split))) {
      refuse_under_same_bits(axis, "its ranks each take a part of an example's sums");
    }
  }
  auto const leaves = ceil_div(batching.batch, batching.per_rank);
  auto const readers = batching.all_ranks / batching.per_rank;
  notes.push_back(fmt::format(
      "train.same_bits: a step has up to {} {} of train.leaf={}, in place of train.micro_batch, "
      "data.pack and data.share_starts",
      leaves, leaves == 1 ? "leaf" : "leaves", batching.per_rank));
  if (readers <= leaves) return;
  notes.push_back(fmt::format("of {} data ranks, {} will have no leaf. {}", readers,
                              readers - leaves,
                              batching.per_rank > 1 ? "A new run may lower train.leaf."
                                                    : "A new run may raise train.batch."));
}

std::vector<int> leaf_axes(Job const& job) {
  std::vector<int> axes;
  for (int index = 0; job.batching.same_bits && index < std::ssize(job.mesh.axes); ++index) {
    auto const& axis = job.mesh.axes[index];
    if (axis.layout->splits_batch && axis.degree > 1) axes.push_back(index);
  }
  return axes;
}

}  // namespace keel
