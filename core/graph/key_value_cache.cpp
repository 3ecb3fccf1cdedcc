#include "graph/key_value_cache.hpp"

#include <algorithm>

#include "graph/queries.hpp"
#include "graph/tokens.hpp"
#include "ops/inserted.hpp"

namespace keel {
namespace {

std::int64_t text_length(Graph const& model) { return model.tensors[model.logits].type.shape[1]; }

std::vector<MixerState> state_of(Graph const& model, Node const& node) {
  auto const& mixer = node.op->mixer;
  if (!mixer || !mixer->state) return {};
  return mixer->state(site_of(model, node), text_length(model));
}

/// A text that is being written has no padding, so such a mask hides nothing.
bool marks_padding(Graph const& graph, TensorId mask) {
  return std::any_of(graph.inputs.begin(), graph.inputs.end(), [&](Input const& input) {
    return input.tensor == mask && input.role == InputRole::attention_mask;
  });
}

std::string obstacle_in(Graph const& graph, Node const& node) {
  auto const is_odd = [&](TensorId output) {
    auto const& type = graph.tensors[output].type;
    return type.leading > 0 && (!has_tokens(type) || type.shape[1] != text_length(graph));
  };
  if (std::ranges::any_of(node.outputs, is_odd))
    return node.name + " does not have one entry for each token";
  auto const behaviour = token_behaviour(graph, node);
  if (behaviour == TokenBehaviour::unknown) return why_unknown(graph, node);
  if (behaviour != TokenBehaviour::mixes) return {};
  if (mask_of(node) >= 0 && !marks_padding(graph, mask_of(node)))
    return node.name + " has its own mask";
  if (looks_ahead(graph, node)) return node.name + " is not causal";
  return state_of(graph, node).empty() ? node.name + " keeps no state of earlier tokens" : "";
}

void drop_mask(Node& node) {
  auto const mask = find_operand(node.attrs, node.inputs.size(), "mask");
  if (!mask) return;
  auto names = optional_operands(node.attrs);
  std::erase(names, Value("mask"));
  node.inputs.erase(node.inputs.begin() + static_cast<std::ptrdiff_t>(*mask));
  node.attrs = node.attrs.with("operands", Value::list(names));
}

/// Gives the nodes their states and places. Returns the first for which no earlier token matters.
std::size_t add_states(GraphRewriter& graph, std::vector<Node>& nodes, TensorId places) {
  auto const& model = graph.graph();
  std::size_t head = 0;
  for (std::size_t index = 0; index < nodes.size(); ++index) {
    auto& node = nodes[index];
    auto const behaviour = token_behaviour(model, node);
    if (node.layer >= 0) head = index + 1;
    if (behaviour == TokenBehaviour::none || behaviour == TokenBehaviour::one_by_one) continue;
    head = index + 1;
    auto const states = state_of(model, node);
    if (behaviour == TokenBehaviour::mixes) drop_mask(node);
    for (auto const& state : states) {
      node.inputs.push_back(
          graph.add_parameter({node.name + "/" + state.name, state.type},
                              {.init = {Init::Kind::constant, 0}, .frozen = true}));
      node.attrs = with_operand(node.attrs, state.name);
    }
    append_places(node, places, text_length(model));
  }
  return head;
}

void keep_to_last_token(GraphRewriter& graph, Node& node) {
  for (auto& input : node.inputs) {
    auto const type = graph.type(input);
    if (has_tokens(type) && type.shape[1] > 1) input = ops::last_token(graph, node, input);
  }
  for (auto const output : node.outputs) {
    auto& type = graph.graph().tensors[output].type;
    if (!has_tokens(type)) continue;
    type.shape[1] = 1;
    type.extent = Extent::fixed;
  }
}

}  // namespace

std::string obstacle_to_caching(Graph const& model) {
  if (!has_tokens(model.tensors[model.logits].type)) return "its logits are not by token";
  for (auto const& node : nodes_for_logits(model)) {
    if (auto why = obstacle_in(model, node); !why.empty()) return why;
  }
  return {};
}

Graph with_key_value_cache(Graph model, std::int64_t tokens, Catalog const& catalog) {
  auto nodes = nodes_for_logits(model);
  model.nodes.clear();
  model.loss.clear();
  model.metrics.clear();
  GraphRewriter graph(model, catalog);
  auto const places = graph.add_input({"cache/places", {DType::i32, {1, tokens, place_fields}, 2}});
  auto const head = add_states(graph, nodes, places);
  for (auto& [name, type] : model.tensors) {
    if (!has_tokens(type)) continue;
    type.shape[1] = tokens;
    type.extent = tokens > 1 ? Extent::tokens : Extent::fixed;
  }
  for (std::size_t index = 0; index < nodes.size(); ++index) {
    if (index >= head) keep_to_last_token(graph, nodes[index]);
    graph.keep(nodes[index]);
  }
  if (head == nodes.size()) model.logits = ops::last_token(graph, nodes.back(), model.logits);
  return model;
}

bool can_go_back(Graph const& model) {
  return std::ranges::all_of(nodes_for_logits(model), [&](Node const& node) {
    return std::ranges::all_of(state_of(model, node), &MixerState::by_position);
  });
}

}  // namespace keel
