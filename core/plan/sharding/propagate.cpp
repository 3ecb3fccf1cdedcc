#include "plan/sharding/propagate.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <limits>

#include "graph/queries.hpp"

namespace keel {
namespace {

/// Moving a weight would undo the layout's choice, so it has to lose against any activation.
constexpr double weight_penalty = 1e9;

/// A layout need not know what an op keeps for its gradient. Where the op has a split of the same
/// inputs and result, even for other degrees, that places the further outputs.
Split completed_by_op(Split const& offered, OpDef const& op, OpSite const& site) {
  if (offered.outputs.empty()) return offered;
  for (auto const& own : splits_of(op, site, 1)) {
    if (own.inputs == offered.inputs && own.outputs[0] == offered.outputs[0]) return own;
  }
  return offered;
}

class AxisPropagation {
 public:
  AxisPropagation(Job const& job, AxisLayout const& layout, int axis, Sharding& sharding)
      : graph_(job.graph),
        mesh_(job.mesh),
        layout_(layout),
        axis_(axis),
        sharding_(sharding),
        is_weight_(graph_.tensors.size(), false),
        is_open_(graph_.tensors.size(), false) {}

  void run() {
    if (mesh_.axes[axis_].layout->splits_batch) sharding_.fed[axis_] = Placement::split(0);
    for (auto const& input : graph_.inputs) {
      bool const is_dealt =
          mesh_.axes[axis_].layout->splits_tokens && has_tokens(graph_.tensors[input.tensor].type);
      if (pin(input.tensor)) continue;
      placement(input.tensor) = is_dealt ? Placement::split(1) : sharding_.fed[axis_];
    }
    for (auto const& parameter : graph_.parameters) {
      is_weight_[parameter.tensor] = true;
      is_open_[parameter.tensor] = !pin(parameter.tensor);
    }
    for (std::size_t node = 0; node < graph_.nodes.size(); ++node) {
      apply(graph_.nodes[node], choose(node), sharding_.nodes[node]);
    }
  }

 private:
  int degree() const { return mesh_.axes[axis_].degree; }
  Placement& placement(TensorId tensor) { return sharding_.tensors[tensor][axis_]; }

  /// The shortest range of a dimension that the outer axes leave to any rank.
  std::int64_t shortest(TensorId tensor, Placements const& placements, int dim) const {
    auto size = graph_.tensors[tensor].type.shape[dim];
    for (int outer = 0; outer < axis_; ++outer) {
      if (placements[outer] == Placement::split(dim)) size /= mesh_.axes[outer].degree;
    }
    return size;
  }

  bool pin(TensorId tensor) {
    auto const& name = graph_.tensors[tensor].name;
    auto const found = layout_.placements.find(name);
    if (found == layout_.placements.end()) return false;
    auto const pinned = found->second;
    auto const size =
        pinned.is_split() ? shortest(tensor, sharding_.tensors[tensor], pinned.dim) : 0;
    if (pinned.is_split() && size < degree()) {
      auto const& axis = mesh_.axes[axis_];
      throw InputError(
          axis.options["degree"].position(),
          fmt::format("parallel.{}.degree is {}, but dimension {} of {} has only {} to "
                      "share out here. Use a degree of at most {}.",
                      axis.layout->name, degree(), pinned.dim, name, size, size));
    }
    placement(tensor) = pinned;
    return true;
  }

  bool leaves_no_rank_empty(std::vector<Placement> const& wanted,
                            std::vector<TensorId> const& tensors,
                            std::vector<Placements> const& outer, Node const& node) const {
    bool fits = true;
    bool well_formed = wanted.size() == tensors.size();
    for (std::size_t i = 0; well_formed && i < wanted.size(); ++i) {
      if (!wanted[i].is_split()) continue;
      auto const dim = wanted[i].dim;
      well_formed = dim >= 0 && dim < std::ssize(graph_.tensors[tensors[i]].type.shape);
      fits = fits && well_formed && shortest(tensors[i], outer[i], dim) >= degree();
    }
    if (!well_formed) {
      throw InputError(fmt::format("{}: a split of op '{}' does not fit its inputs and outputs.",
                                   node.name, node.op->name));
    }
    return fits;
  }

  /// Bytes to move, or infinity for a split that none of the inputs has yet.
  double cost_of(Split const& split, Node const& node, bool needs_anchor) {
    double cost = 0;
    bool anchored = !needs_anchor;
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      auto const input = node.inputs[i];
      if (split.inputs[i].is_partial()) return std::numeric_limits<double>::infinity();
      // A part of an encoded weight would be a decoded copy, and be kept for backward.
      bool const is_encoded = graph_.tensors[input].type.encoding != Encoding::plain;
      if (!placement(input).is_split() && !(is_encoded && split.inputs[i].is_split())) continue;
      if (placement(input) == split.inputs[i]) {
        anchored = true;
      } else {
        cost += bytes(graph_.tensors[input].type) * (is_weight_[input] ? weight_penalty : 1);
      }
    }
    return anchored ? cost : std::numeric_limits<double>::infinity();
  }

  Split choose(std::size_t index) {
    auto const& node = graph_.nodes[index];
    Split best{std::vector<Placement>(node.inputs.size()),
               std::vector<Placement>(node.outputs.size())};
    auto const replicating = cost_of(best, node, false);
    if (replicating == 0) return best;

    auto const site = site_of(graph_, node);
    auto candidates = layout_.splits ? layout_.splits(node.op->name, site) : std::vector<Split>{};
    for (auto& split : candidates) split = completed_by_op(split, *node.op, site);
    for (auto& split : splits_of(*node.op, site, degree())) candidates.push_back(std::move(split));
    auto const& outer = sharding_.nodes[index];
    auto least = replicating;
    for (auto const& split : candidates) {
      if (!leaves_no_rank_empty(split.inputs, node.inputs, outer.inputs, node) ||
          !leaves_no_rank_empty(split.outputs, node.outputs, outer.outputs, node)) {
        continue;
      }
      auto const cost = cost_of(split, node, true);
      if (cost < least) {
        least = cost;
        best = split;
      }
    }
    return best;
  }

  Placement completed(Placement made, TensorId tensor) const {
    if (!made.is_partial()) return made;
    auto const dim = layout_.scatter_dim;
    bool const scatters = made == Placement::partial() && dim >= 0 &&
                          dim < graph_.tensors[tensor].type.leading &&
                          shortest(tensor, sharding_.tensors[tensor], dim) >= degree();
    return scatters ? Placement::split(dim) : Placement::replicated();
  }

  void apply(Node const& node, Split const& split, NodePlacements& placed) {
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      placed.inputs[i][axis_] = split.inputs[i];
      // A parameter that nobody pinned is stored the way that its first reader wants it.
      if (is_open_[node.inputs[i]]) placement(node.inputs[i]) = split.inputs[i];
      is_open_[node.inputs[i]] = false;
    }
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      placed.outputs[i][axis_] = split.outputs[i];
      placement(node.outputs[i]) = completed(split.outputs[i], node.outputs[i]);
    }
  }

  Graph const& graph_;
  Mesh const& mesh_;
  AxisLayout const& layout_;
  int axis_;
  Sharding& sharding_;
  std::vector<bool> is_weight_;
  std::vector<bool> is_open_;
};

}  // namespace

Placements gradient_placements(NodePlacements const& node, int input) {
  auto result = node.inputs[input];
  for (std::size_t axis = 0; axis < result.size(); ++axis) {
    bool const shares_work = std::any_of(node.inputs.begin(), node.inputs.end(),
                                         [&](auto const& other) { return other[axis].is_split(); });
    if (shares_work && !result[axis].is_split()) result[axis] = Placement::partial();
  }
  return result;
}

Sharding propagate(Job const& job, MeshLayout const& mesh_layout) {
  Placements const replicated(job.mesh.axes.size());
  Sharding sharding{std::vector(job.graph.tensors.size(), replicated), {}, replicated};
  for (auto const& node : job.graph.nodes) {
    sharding.nodes.push_back({std::vector(node.inputs.size(), replicated),
                              std::vector(node.outputs.size(), replicated)});
  }
  for (int axis = 0; axis < std::ssize(job.mesh.axes); ++axis) {
    if (job.mesh.axes[axis].degree == 1) continue;
    AxisPropagation(job, mesh_layout.axes[axis], axis, sharding).run();
  }
  return sharding;
}

}  // namespace keel
