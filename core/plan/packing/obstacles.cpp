#include <fmt/core.h>

#include <algorithm>

#include "graph/measures.hpp"
#include "graph/queries.hpp"
#include "graph/tokens.hpp"
#include "plan/packing/packing.hpp"

namespace keel {
namespace {

/// Which input a tensor is, if it is one with a value for each token; or -1.
int token_input(Graph const& graph, TensorId tensor) {
  for (int index = 0; index < std::ssize(graph.inputs); ++index) {
    auto const& type = graph.tensors[graph.inputs[index].tensor].type;
    if (graph.inputs[index].tensor == tensor && type.leading == 2 && type.shape.size() == 2) {
      return index;
    }
  }
  return -1;
}

std::string node_obstacle(Graph const& graph, Node const& node) {
  auto const behaviour = token_behaviour(graph, node);
  if (behaviour == TokenBehaviour::unknown) return why_unknown(graph, node);
  if (looks_ahead(graph, node) && token_input(graph, mask_of(node)) < 0)
    return node.name + " sees the padding, since it is not causal and has no input as its mask";
  if (behaviour == TokenBehaviour::reduces && !node.op->reducer->picks_first_token &&
      token_input(graph, marks_of_reducer(node)) < 0)
    return node.name + " sees the padding, since no input marks its tokens";
  return {};
}

std::string graph_obstacle(Graph const& graph) {
  for (auto const& node : graph.nodes) {
    if (auto why = node_obstacle(graph, node); !why.empty()) return why;
  }
  std::int64_t length = 0;
  for (auto const& [name, type] : graph.tensors) {
    if (!has_tokens(type)) continue;
    if (length > 0 && type.shape[1] != length) return name + " is a sequence of another length";
    length = type.shape[1];
  }
  for (auto const& input : graph.inputs) {
    if (input.wants_gradient) return graph.tensors[input.tensor].name + " asks for its gradient";
  }
  for (auto const& mean : all_means(graph)) {
    auto const& [name, type] = graph.tensors[mean.items];
    if (has_tokens(type) && token_input(graph, mean.count.marks) < 0) {
      return fmt::format("no input of shape [batch, seq] says which tokens of {} count", name);
    }
  }
  return {};
}

std::string layout_obstacle(Job const& job, MeshLayout const& mesh_layout) {
  for (std::size_t axis = 0; axis < job.mesh.axes.size(); ++axis) {
    auto const& layout = mesh_layout.axes[axis];
    auto const& def = *job.mesh.axes[axis].layout;
    if (job.mesh.axes[axis].degree == 1 || def.splits_tokens) continue;
    auto const splits_examples = [&](Input const& input) {
      auto const pinned = layout.placements.find(job.graph.tensors[input.tensor].name);
      return pinned != layout.placements.end() &&
             (pinned->second == Placement::split(0)) != def.splits_batch;
    };
    if (layout.splits || (layout.scatter_dim == 0 && !def.splits_batch) ||
        std::any_of(job.graph.inputs.begin(), job.graph.inputs.end(), splits_examples)) {
      return fmt::format("parallel.{} has its own way to split examples", def.name);
    }
  }
  return {};
}

}  // namespace

std::string obstacle_to_packing(Job const& job, std::vector<ParameterPolicy> const& policies,
                                MeshLayout const& mesh_layout) {
  if (auto why = graph_obstacle(job.graph); !why.empty()) return why;
  if (std::ranges::any_of(policies, &ParameterPolicy::lazy))
    return "optimizer.lazy also updates the rows that padding touches";
  return layout_obstacle(job, mesh_layout);
}

std::string obstacle_to_sharing(Graph const& graph) {
  for (auto const& node : graph.nodes) {
    auto const behaviour = token_behaviour(graph, node);
    if (looks_ahead(graph, node)) return node.name + " is not causal";
    if (behaviour == TokenBehaviour::reduces && node.op->reducer->picks_first_token)
      return node.name + " reads each example's first token";
    auto const& shares = node.op->shares_starts;
    if ((behaviour == TokenBehaviour::mixes || behaviour == TokenBehaviour::by_position) &&
        !(shares && shares(site_of(graph, node))))
      return node.name + " may treat each example differently, as dropout does";
  }
  for (auto const& mean : all_means(graph)) {
    auto const& [name, type] = graph.tensors[mean.items];
    if (has_tokens(type) && type.extent != Extent::counted)
      return name + " is averaged over all tokens";
  }
  return {};
}

std::vector<Packing::Marks> marks_of(Graph const& graph) {
  std::vector<Packing::Marks> all;
  auto const add = [&](TensorId marks, std::int32_t idle, TensorId marked) {
    auto const input = token_input(graph, marks);
    bool const counted = graph.tensors[marked].type.extent == Extent::counted;
    auto const is_known = [&](Packing::Marks other) {
      return other.input == input && other.counted == counted;
    };
    if (input >= 0 && std::ranges::none_of(all, is_known)) all.push_back({input, idle, counted});
  };
  for (auto const& mean : all_means(graph))
    add(mean.count.marks, mean.count.kind == Count::Kind::labels ? ignored_label : 0, mean.items);
  for (auto const& node : graph.nodes) {
    if (looks_ahead(graph, node)) add(mask_of(node), 0, node.inputs[0]);
    auto const marks = token_input(graph, marks_of_reducer(node));
    if (marks < 0) continue;
    bool const is_mask = graph.inputs[marks].role == InputRole::attention_mask;
    add(marks_of_reducer(node), is_mask ? 0 : ignored_label, node.inputs[0]);
  }
  return all;
}

}  // namespace keel
