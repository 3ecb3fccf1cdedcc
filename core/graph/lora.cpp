#include "graph/lora.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "base/suggest.hpp"
#include "base/values.hpp"
#include "graph/bindings.hpp"
#include "graph/draft.hpp"

namespace keel {
namespace {

/// Both take the input and the weight first.
bool is_linear(Node const& node) {
  return node.op->name == "linear" || node.op->name == "grouped_linear";
}

/// A kernel is told in one bit for each of its outputs whether to add to it.
constexpr std::size_t most_sharing = 32;

/// A weight that some linear multiplies by.
struct Candidate {
  Parameter weight;
  std::string name;  // without ".weight"
  bool in_layer = false;
  bool tied = false;  // something other than a linear reads it too
};

std::map<TensorId, Candidate> find_candidates(Graph const& graph) {
  std::map<TensorId, Parameter const*> parameters;
  for (auto const& parameter : graph.parameters) parameters[parameter.tensor] = &parameter;
  std::map<TensorId, Candidate> candidates;
  for (auto const& node : graph.nodes) {
    if (!is_linear(node) || !parameters.contains(node.inputs[1])) continue;
    auto const& name = graph.tensors[node.inputs[1]].name;
    candidates.emplace(node.inputs[1], Candidate{*parameters[node.inputs[1]],
                                                 name.substr(0, name.rfind('.')), node.layer >= 0});
  }
  for (auto const& node : graph.nodes) {
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      auto const found = candidates.find(node.inputs[i]);
      if (found == candidates.end() || (is_linear(node) && i == 1)) continue;
      found->second.tied = true;
    }
  }
  return candidates;
}

void check_pattern(Value const& pattern, Graph const& graph,
                   std::map<TensorId, Candidate> const& candidates) {
  std::vector<std::string> hints;
  for (auto const& entry : candidates) {
    auto const& name = entry.second.name;
    if (entry.second.tied) continue;
    if (matches(pattern.text(), name) || matches(pattern.text(), name + ".weight")) return;
    auto const hint = "*" + name.substr(name.rfind('.') + 1);
    if (std::count(hints.begin(), hints.end(), hint) == 0) hints.push_back(hint);
  }
  for (auto const& node : graph.nodes) {
    if (!is_linear(node) || !matches(pattern.text(), node.name)) continue;
    throw InputError(pattern.position(),
                     fmt::format("model.lora.targets: {} uses {} as its weight, so an adapter "
                                 "could not be merged into it. Leave it out.",
                                 node.name, graph.tensors[node.inputs[1]].name));
  }
  throw InputError(pattern.position(),
                   fmt::format("model.lora.targets: {} matches no linear.{}", describe(pattern),
                               suggest(pattern.text(), hints)));
}

std::map<TensorId, Candidate> find_targets(Graph const& graph, LoraSpec const& lora,
                                           Value const& fresh) {
  auto targets = find_candidates(graph);
  for (auto const& pattern : items_of(lora.targets)) check_pattern(pattern, graph, targets);
  std::erase_if(targets, [&](auto const& entry) {
    auto const& target = entry.second;
    auto const& weight = graph.tensors[entry.first].name;
    bool const named = matches_any(lora.targets, target.name) || matches_any(lora.targets, weight);
    // A fresh weight trains in full.
    return !(lora.targets.is_null() ? target.in_layer : named) || target.tied ||
           target.weight.frozen || matches_any(fresh, weight);
  });
  if (targets.empty()) {
    throw InputError(
        lora.targets.position(),
        "model.lora has no linear to adapt. Name some that are not fresh in model.lora.targets.");
  }
  return targets;
}

/// A linear that gets an adapter.
struct Adapted {
  Node const* linear;
  Candidate const* target;
};

class LoraRewriter {
 public:
  LoraRewriter(Graph& graph, LoraSpec const& lora, Catalog const& catalog)
      : graph_(graph), lora_(lora), catalog_(catalog) {}

  /// Whether one product can serve both adapters' first halves. Each has its own dropout mask, and
  /// a weight that is split by its inputs needs a sum over ranks.
  bool share_a_pass(Adapted const& one, Adapted const& other) const {
    auto const takes_whole_tokens = [&](Adapted const& adapted) {
      return adapted.target->weight.split_hint < output_dims(adapted);
    };
    return lora_.dropout == 0 && !has_experts(one) && !has_experts(other) &&
           one.linear->inputs[0] == other.linear->inputs[0] &&
           one.linear->unit == other.linear->unit && one.linear->tags == other.linear->tags &&
           one.target != other.target && takes_whole_tokens(one) && takes_whole_tokens(other);
  }

  /// Adds the first halves of the adapters of linears that share a pass.
  void project_down(std::vector<Adapted> const& group) {
    auto const& first = *group.front().linear;
    auto inputs = dropped_input(first);
    for (auto const& member : group) inputs.push_back(adapters(member).first);
    if (has_experts(group.front())) inputs.push_back(first.inputs[2]);  // the choices
    bool const alone = group.size() == 1;
    auto parts =
        emit(first, "/lora_A", alone ? first.op->name : "stacked_linear", inputs, first.attrs);
    parts = emit(first, "/lora_scale", "scale", parts,
                 Value::map({{"factor", lora_.alpha / static_cast<double>(lora_.rank)}}));
    if (!alone) {
      parts = emit(first, "/lora_parts", "split", parts,
                   Value::map({{"axis", -1}, {"parts", std::ssize(group)}}));
    }
    for (std::size_t i = 0; i < group.size(); ++i) projected_[group[i].linear] = parts[i];
  }

  bool is_projected(Node const& linear) const { return projected_.contains(&linear); }

  /// The sum takes over the linear's output, so its readers stay as they are.
  void adapt(Adapted const& adapted) {
    auto const& linear = *adapted.linear;
    auto const base = emit(linear, "", linear.op->name, linear.inputs, linear.attrs)[0];
    graph_.tensors[base].name += "/base";
    std::vector inputs = {projected_.at(&linear), adapters(adapted).second};
    Node sum;
    if (has_experts(adapted)) {
      // The second half takes the gates as well as the choices.
      inputs.insert(inputs.end(), linear.inputs.begin() + 2, linear.inputs.end());
      auto const up = emit(linear, "/lora_B", linear.op->name, inputs, linear.attrs)[0];
      sum = like(linear, "/lora_add", "add", {base, up}, Value::map({}));
    } else {
      inputs.push_back(base);
      sum = like(linear, "/lora_B", "add_linear", inputs, Value::map({}));
    }
    sum.outputs = linear.outputs;
    graph_.nodes.push_back(std::move(sum));
  }

 private:
  static bool has_experts(Adapted const& adapted) { return adapted.target->weight.experts > 0; }

  /// How many dimensions of the weight come before the input's features.
  int output_dims(Adapted const& adapted) const {
    auto const& x = graph_.tensors[adapted.linear->inputs[0]].type;
    auto const dims = std::ssize(graph_.tensors[adapted.target->weight.tensor].type.shape);
    return static_cast<int>(dims - (has_experts(adapted) ? 1 : std::ssize(x.shape) - x.leading));
  }

  std::vector<TensorId> dropped_input(Node const& linear) {
    if (lora_.dropout == 0) return {linear.inputs[0]};
    return emit(linear, "/lora_dropout", "dropout", {linear.inputs[0]},
                Value::map({{"rate", lora_.dropout}}));
  }

  Node like(Node const& linear, char const* suffix, std::string const& op,
            std::vector<TensorId> inputs, Value attrs) const {
    return {linear.name + suffix, &catalog_.ops.at(op), std::move(attrs), std::move(inputs), {},
            linear.tags,          linear.unit,          linear.layer};
  }

  std::vector<TensorId> emit(Node const& linear, char const* suffix, std::string const& op,
                             std::vector<TensorId> inputs, Value attrs) {
    auto& node =
        graph_.nodes.emplace_back(like(linear, suffix, op, std::move(inputs), std::move(attrs)));
    infer_outputs(graph_, node);
    for (std::size_t i = 0; i < node.outputs.size(); ++i)
      graph_.tensors[node.outputs[i]].name =
          i == 0 ? node.name : fmt::format("{}/{}", node.name, i);
    return node.outputs;
  }

  /// Linears that share a weight share its adapters.
  std::pair<TensorId, TensorId> adapters(Adapted const& adapted) {
    auto const& target = *adapted.target;
    if (auto const found = made_.find(target.weight.tensor); found != made_.end())
      return found->second;
    auto const x = graph_.tensors[adapted.linear->inputs[0]].type;
    auto const shape = graph_.tensors[target.weight.tensor].type.shape;
    auto const& weight = target.weight;
    int const stacked = weight.experts > 0 ? 1 : 0;
    int const out_dims = output_dims(adapted);
    Shape a_shape(shape.begin() + out_dims, shape.end());
    Shape b_shape(shape.begin(), shape.begin() + out_dims);
    // As in PEFT: A is filled like a PyTorch linear, and B with zeros, so nothing changes at first.
    Parameter a{
        .init = {Init::Kind::uniform, 1 / std::sqrt(static_cast<double>(elements(a_shape)))},
        .rows = lora_.rank * std::max<std::int64_t>(weight.experts, 1),
        .experts = weight.experts,
        .active_experts = weight.active_experts};
    auto b = a;
    b.init = {Init::Kind::constant, 0};
    b.rows = elements(b_shape);
    a_shape.insert(a_shape.begin(), lora_.rank);
    a_shape.insert(a_shape.begin(), shape.begin(), shape.begin() + stacked);
    b_shape.push_back(lora_.rank);
    auto const in_a = [&](int dim) { return dim - out_dims + stacked + 1; };
    if (weight.split_hint >= out_dims) {
      a.split_hint = in_a(weight.split_hint);
    } else {
      b.split_hint = weight.split_hint;
    }
    for (int const dim : weight.even_dims) {
      if (dim >= out_dims) {
        a.even_dims.push_back(in_a(dim));
      } else {
        b.even_dims.push_back(dim);
      }
    }
    auto const a_id = add_parameter(a, {target.name + ".lora_A.weight", {x.dtype, a_shape, 0}});
    auto const b_id = add_parameter(b, {target.name + ".lora_B.weight", {x.dtype, b_shape, 0}});
    return made_[target.weight.tensor] = {a_id, b_id};
  }

  TensorId add_parameter(Parameter parameter, Tensor tensor) {
    parameter.tensor = static_cast<TensorId>(graph_.tensors.size());
    graph_.tensors.push_back(std::move(tensor));
    return graph_.parameters.emplace_back(std::move(parameter)).tensor;
  }

  Graph& graph_;
  LoraSpec const& lora_;
  Catalog const& catalog_;
  std::map<TensorId, std::pair<TensorId, TensorId>> made_;
  std::map<Node const*, TensorId> projected_;
};

}  // namespace

Graph add_lora(Graph const& model, LoraSpec const& lora, Value const& fresh,
               Catalog const& catalog) {
  auto const targets = find_targets(model, lora, fresh);
  auto graph = model;
  for (auto& parameter : graph.parameters) {
    parameter.frozen =
        parameter.frozen || !matches_any(fresh, graph.tensors[parameter.tensor].name);
  }
  graph.nodes.clear();
  std::vector<Adapted> all;
  for (auto const& node : model.nodes) {
    auto const target = is_linear(node) ? targets.find(node.inputs[1]) : targets.end();
    if (target != targets.end()) all.push_back({&node, &target->second});
  }
  LoraRewriter rewriter(graph, lora, catalog);
  auto next = all.begin();
  for (auto const& node : model.nodes) {
    if (next == all.end() || next->linear != &node) {
      graph.nodes.push_back(node);
      continue;
    }
    if (!rewriter.is_projected(node)) {
      std::vector group = {*next};
      for (auto later = next + 1; later != all.end() && later->linear->unit == node.unit; ++later) {
        auto const suits = [&](Adapted const& member) {
          return rewriter.share_a_pass(member, *later);
        };
        if (group.size() < most_sharing && !rewriter.is_projected(*later->linear) &&
            std::all_of(group.begin(), group.end(), suits)) {
          group.push_back(*later);
        }
      }
      rewriter.project_down(group);
    }
    rewriter.adapt(*next++);
  }
  return graph;
}

std::vector<std::string> adaptable_weights(Graph const& model) {
  std::vector<std::string> names;
  for (auto const& [tensor, candidate] : find_candidates(model)) {
    if (!candidate.tied) names.push_back(model.tensors[tensor].name);
  }
  return names;
}

std::optional<std::string> lora_target(std::string const& parameter) {
  for (std::string_view const ending : {".lora_A.weight", ".lora_B.weight"}) {
    if (parameter.ends_with(ending)) return parameter.substr(0, parameter.size() - ending.size());
  }
  return std::nullopt;
}

}  // namespace keel
