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

class Rewriter {
 public:
  Rewriter(Graph& graph, LoraSpec const& lora, Catalog const& catalog)
      : graph_(graph), lora_(lora), catalog_(catalog) {}

  /// The sum takes over the linear's output, so its readers stay as they are.
  void adapt(Node const& linear, Candidate const& target) {
    auto const x = linear.inputs[0];
    auto const [a, b] = adapters(target, x);
    auto const* const op = linear.op->name.c_str();
    // Experts' adapters follow the same choices, and the second takes the gates too.
    auto const operands = [&](TensorId input, TensorId weight, std::size_t most) {
      auto inputs = linear.inputs;
      inputs.resize(std::min(inputs.size(), most));
      inputs[0] = input;
      inputs[1] = weight;
      return inputs;
    };
    auto const base = emit(linear, "", op, linear.inputs, linear.attrs);
    graph_.tensors[base].name += "/base";
    auto const down = emit(linear, "/lora_A", op, operands(x, a, 3), linear.attrs);
    auto const factor = Value::map({{"factor", lora_.alpha / static_cast<double>(lora_.rank)}});
    auto const scaled = emit(linear, "/lora_scale", "scale", {down}, factor);
    auto const up = emit(linear, "/lora_B", op, operands(scaled, b, 4), linear.attrs);
    auto& sum =
        graph_.nodes.emplace_back(like(linear, "/lora_add", "add", {base, up}, Value::map({})));
    sum.outputs = linear.outputs;
  }

 private:
  Node like(Node const& linear, char const* suffix, char const* op, std::vector<TensorId> inputs,
            Value attrs) const {
    return {linear.name + suffix, &catalog_.ops.at(op), std::move(attrs), std::move(inputs), {},
            linear.tags,          linear.unit,          linear.layer};
  }

  TensorId emit(Node const& linear, char const* suffix, char const* op,
                std::vector<TensorId> inputs, Value attrs) {
    auto& node =
        graph_.nodes.emplace_back(like(linear, suffix, op, std::move(inputs), std::move(attrs)));
    infer_outputs(graph_, node);
    graph_.tensors[node.outputs[0]].name = node.name;
    return node.outputs[0];
  }

  /// Linears that share a weight share its adapters.
  std::pair<TensorId, TensorId> adapters(Candidate const& target, TensorId input) {
    if (auto const found = made_.find(target.weight.tensor); found != made_.end())
      return found->second;
    auto const x = graph_.tensors[input].type;
    auto const shape = graph_.tensors[target.weight.tensor].type.shape;
    auto const dims = static_cast<int>(shape.size());
    auto const& weight = target.weight;
    int const stacked = weight.experts > 0 ? 1 : 0;
    int const out_dims = dims - (stacked > 0 ? 1 : static_cast<int>(x.shape.size()) - x.leading);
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
  Rewriter rewriter(graph, lora, catalog);
  for (auto const& node : model.nodes) {
    auto const target = is_linear(node) ? targets.find(node.inputs[1]) : targets.end();
    if (target == targets.end()) {
      graph.nodes.push_back(node);
    } else {
      rewriter.adapt(node, target->second);
    }
  }
  return graph;
}

std::optional<std::string> lora_target(std::string const& parameter) {
  for (std::string_view const ending : {".lora_A.weight", ".lora_B.weight"}) {
    if (parameter.ends_with(ending)) return parameter.substr(0, parameter.size() - ending.size());
  }
  return std::nullopt;
}

}  // namespace keel
