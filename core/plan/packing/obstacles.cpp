#include <fmt/core.h>

#include <algorithm>
#include <keel/operands.hpp>

#include "graph/heads.hpp"
#include "graph/measures.hpp"
#include "graph/operands.hpp"
#include "graph/queries.hpp"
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

/// Whether a token's result depends on later tokens of its example.
bool looks_ahead(Graph const& graph, Node const& node) {
  return takes_places(graph, node) && node.attrs["causal"] != Value(true) &&
         !works_token_by_token(*node.op, site_of(graph, node), 2);
}

int mask_input(Graph const& graph, Node const& node) {
  auto const mask = find_operand(node.attrs, node.inputs.size(), "mask");
  return mask ? token_input(graph, node.inputs[*mask]) : -1;
}

std::string node_obstacle(Graph const& graph, Node const& node) {
  auto const site = site_of(graph, node);
  if (std::none_of(site.inputs.begin(), site.inputs.end(), has_tokens) &&
      std::none_of(site.outputs.begin(), site.outputs.end(), has_tokens)) {
    return {};
  }
  auto const& op = *node.op;
  if (op.reducer && op.reducer->picks_first_token(site)) {
    return {};
  }
  if (takes_places(graph, node)) {
    if (!looks_ahead(graph, node) || mask_input(graph, node) >= 0) return {};
    return node.name + " sees the padding, since it is not causal and has no input as its mask";
  }
  if (!works_token_by_token(op, site, 2)) {
    return fmt::format("{} ({}) mixes the positions of an example", node.name, op.name);
  }
  if (op.position_free) return {};
  return fmt::format("the op '{}' of {} sets neither `position_free` nor `takes_places`", op.name,
                     node.name);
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

bool has_sequences(Graph const& graph) {
  return std::any_of(graph.inputs.begin(), graph.inputs.end(), [&](Input const& input) {
    auto const& type = graph.tensors[input.tensor].type;
    return has_tokens(type) && type.shape[1] > 1;
  });
}

std::string obstacle_to_packing(Job const& job, std::vector<ParameterPolicy> const& policies,
                                MeshLayout const& mesh_layout) {
  if (auto why = graph_obstacle(job.graph); !why.empty()) return why;
  for (auto const& policy : policies) {
    if (!policy.frozen && policy.attrs["sparse"] == Value(true) &&
        policy.attrs["lazy"] == Value(true)) {
      return "optimizer.lazy also updates the rows that padding touches";
    }
  }
  return layout_obstacle(job, mesh_layout);
}

std::vector<Packing::Marks> marks_of(Graph const& graph) {
  std::vector<Packing::Marks> all;
  auto const add = [&](int input, std::int32_t idle) {
    auto const is_known = [&](Packing::Marks marks) { return marks.input == input; };
    if (input >= 0 && std::none_of(all.begin(), all.end(), is_known)) all.push_back({input, idle});
  };
  for (auto const& mean : all_means(graph)) {
    add(token_input(graph, mean.count.marks),
        mean.count.kind == Count::Kind::labels ? ignored_label : 0);
  }
  for (auto const& node : graph.nodes) {
    if (looks_ahead(graph, node)) add(mask_input(graph, node), 0);
  }
  return all;
}

}  // namespace keel
