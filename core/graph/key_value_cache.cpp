#include "graph/key_value_cache.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <keel/places.hpp>

#include "graph/draft.hpp"
#include "graph/heads.hpp"
#include "graph/operands.hpp"
#include "graph/queries.hpp"
#include "spec/catalog.hpp"

namespace keel {
namespace {

constexpr char const* places_name = "cache/places";

/// A text that is being written has no padding, so such a mask hides nothing.
bool marks_padding(Graph const& graph, TensorId mask) {
  return std::any_of(graph.inputs.begin(), graph.inputs.end(), [&](Input const& input) {
    return input.tensor == mask && input.role == InputRole::attention_mask;
  });
}

std::string obstacle_in(Graph const& graph, Node const& node, Catalog const& catalog) {
  auto const site = site_of(graph, node);
  auto const length = graph.tensors[graph.logits].type.shape[1];
  auto const is_odd = [&](TensorType const& type) {
    return type.leading > 0 && (!has_tokens(type) || type.shape[1] != length);
  };
  if (std::any_of(site.outputs.begin(), site.outputs.end(), is_odd))
    return node.name + " does not have one entry for each token";
  if (std::none_of(site.outputs.begin(), site.outputs.end(), has_tokens)) return {};
  if (node.op == &catalog.ops.at("attention")) {
    auto const mask = find_operand(node.attrs, node.inputs.size(), "mask");
    if (mask && !marks_padding(graph, node.inputs[*mask])) return node.name + " has its own mask";
    return node.attrs["causal"].boolean() ? "" : node.name + " is not causal";
  }
  if (!works_token_by_token(*node.op, site, 2))
    return fmt::format("{} ({}) mixes the positions of a text", node.name, node.op->name);
  if (node.op->position_free || takes_places(graph, node)) return {};
  return fmt::format("the op '{}' of {} sets neither `position_free` nor `takes_places`",
                     node.op->name, node.name);
}

class CacheRewriter {
 public:
  CacheRewriter(Graph model, Catalog const& catalog)
      : graph_(std::move(model)),
        catalog_(catalog),
        length_(graph_.tensors[graph_.logits].type.shape[1]) {}

  Graph run(std::int64_t tokens) && {
    auto nodes = nodes_for_logits(graph_);
    graph_.nodes.clear();
    graph_.loss.clear();
    graph_.metrics.clear();
    for (auto& tensor : graph_.tensors) {
      if (has_tokens(tensor.type)) tensor.type.shape[1] = tokens;
    }
    auto const places = add_tensor({places_name, {DType::i32, {1, tokens, place_fields}, 2}});
    graph_.inputs.push_back({places});

    auto const head = head_begins(nodes);
    for (std::size_t index = 0; index < nodes.size(); ++index) {
      auto& node = nodes[index];
      if (node.op == &catalog_.ops.at("attention")) add_cache(node);
      if (takes_places(graph_, node)) append_places(node, places, length_);
      if (index >= head) keep_to_last_token(node);
      graph_.nodes.push_back(std::move(node));
    }
    if (head == nodes.size()) graph_.logits = last_token(graph_.logits, graph_.nodes.back());
    return std::move(graph_);
  }

 private:
  TensorType const& type(TensorId tensor) const { return graph_.tensors[tensor].type; }

  TensorId add_tensor(Tensor tensor) {
    graph_.tensors.push_back(std::move(tensor));
    return static_cast<TensorId>(graph_.tensors.size()) - 1;
  }

  /// From this node on, no earlier token matters.
  std::size_t head_begins(std::vector<Node> const& nodes) const {
    auto first = nodes.size();
    while (first > 0 && nodes[first - 1].layer < 0 && !takes_places(graph_, nodes[first - 1]))
      --first;
    return first;
  }

  void add_cache(Node& node) {
    node.inputs.resize(required_operands(node.attrs, node.inputs.size()));
    node.attrs = node.attrs.with("operands", {});
    auto const values = type(node.inputs.back());
    Shape const shape = {length_, values.shape.end()[-2], values.shape.back()};
    for (auto const* name : {"key_cache", "value_cache"}) {
      node.inputs.push_back(add_tensor({node.name + "/" + name, {values.dtype, shape, 0}}));
      node.attrs = with_operand(node.attrs, name);
      graph_.parameters.push_back(
          {.tensor = node.inputs.back(), .init = {Init::Kind::constant, 0}, .frozen = true});
    }
  }

  TensorId last_token(TensorId tensor, Node reader) {
    auto const name = fmt::format("{}/last#{}", reader.name, tensor);
    auto shape = type(tensor).shape;
    shape[1] = 1;
    auto const emit = [&](char const* op, Value attrs) {
      auto& node = graph_.nodes.emplace_back(Node{name + "/" + op,
                                                  &catalog_.ops.at(op),
                                                  std::move(attrs),
                                                  {tensor},
                                                  {},
                                                  reader.tags,
                                                  reader.unit,
                                                  reader.layer});
      infer_outputs(graph_, node);
      tensor = node.outputs[0];
      graph_.tensors[tensor].name = node.name;
    };
    auto const leading = type(tensor).leading;
    emit("select", Value::map({{"axis", 1}, {"index", -1}}));
    emit("reshape", Value::map({{"shape", Value::list({shape.begin(), shape.end()})}}));
    graph_.tensors[tensor].type.leading = leading;
    return tensor;
  }

  void keep_to_last_token(Node& node) {
    for (auto& input : node.inputs) {
      if (has_tokens(type(input)) && type(input).shape[1] > 1) input = last_token(input, node);
    }
    for (auto const output : node.outputs) {
      if (has_tokens(type(output))) graph_.tensors[output].type.shape[1] = 1;
    }
  }

  Graph graph_;
  Catalog const& catalog_;
  std::int64_t length_;
};

}  // namespace

std::string obstacle_to_caching(Graph const& model, Catalog const& catalog) {
  if (!has_tokens(model.tensors[model.logits].type)) return "its logits are not by token";
  for (auto const& node : nodes_for_logits(model)) {
    if (auto why = obstacle_in(model, node, catalog); !why.empty()) return why;
  }
  return {};
}

bool takes_new_tokens(Graph const& graph) {
  return !graph.inputs.empty() && graph.tensors[graph.inputs.back().tensor].name == places_name;
}

Graph with_key_value_cache(Graph const& model, std::int64_t tokens, Catalog const& catalog) {
  return CacheRewriter(model, catalog).run(tokens);
}

}  // namespace keel
