#include "graph/decoding.hpp"

#include <algorithm>

#include "base/arithmetic.hpp"
#include "graph/example_lengths.hpp"
#include "graph/queries.hpp"
#include "graph/tokens.hpp"
#include "ops/inserted.hpp"

namespace keel {
namespace {

std::int64_t text_length(Graph const& model) { return model.tensors[model.logits].type.shape[1]; }

std::vector<MixerState> state_of(Graph const& model, Node const& node, std::int64_t length) {
  auto const& mixer = node.op->mixer;
  if (!mixer || !mixer->state) return {};
  return mixer->state(site_of(model, node), length);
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
  bool const keeps_nothing = state_of(graph, node, text_length(graph)).empty();
  return keeps_nothing ? node.name + " keeps no state of earlier tokens" : "";
}

void drop_mask(Node& node) {
  auto const mask = find_operand(node.attrs, node.inputs.size(), "mask");
  if (!mask) return;
  auto names = optional_operands(node.attrs);
  std::erase(names, Value("mask"));
  node.inputs.erase(node.inputs.begin() + static_cast<std::ptrdiff_t>(*mask));
  node.attrs = node.attrs.with("operands", Value::list(names));
}

class DecodingRewrite {
 public:
  DecodingRewrite(Graph model, Decoding const& sizes, Catalog const& catalog)
      : sizes_(sizes), made_{std::move(model)}, rewriter_(made_.graph, catalog) {}

  DecodingGraph run() && {
    auto& graph = made_.graph;
    made_.caches = obstacle_to_caching(graph).empty();
    auto nodes = nodes_for_logits(graph);
    graph.nodes.clear();
    graph.loss.clear();
    graph.metrics.clear();
    auto head = nodes.size();
    if (made_.caches) {
      made_.places =
          rewriter_.add_input({"decoding/places", {DType::i32, {1, 1, place_fields}, 2}});
      head = add_states(nodes);
      for (auto& [name, type] : graph.tensors) resize(type, sizes_.tokens, Extent::tokens);
    }
    made_.asking = rewriter_.add_input(
        {"decoding/asking", {DType::i32, {1, sizes_.slots}, 2, Extent::counted}});
    for (std::size_t index = 0; index < nodes.size(); ++index) {
      if (index >= head) keep_to_asking(nodes[index]);
      rewriter_.keep(nodes[index]);
    }
    graph.logits = of_asking(graph.logits, nodes.back());
    if (needs_example_lengths(graph)) {
      graph = with_example_lengths(std::move(graph));
      made_.lengths = graph.inputs.back().tensor;
    }
    return std::move(made_);
  }

 private:
  static void resize(TensorType& type, std::int64_t tokens, Extent extent) {
    if (type.leading > 0) type.shape[0] = 1;
    if (!has_tokens(type)) return;
    type.shape[1] = tokens;
    type.extent = extent;
  }

  static TensorId add_operand(Node& node, std::string const& name, TensorId tensor) {
    node.inputs.push_back(tensor);
    node.attrs = with_operand(node.attrs, name);
    return tensor;
  }

  void add_states(Node& node) {
    bool const takes_slots = node.op->mixer->takes_slots;
    auto const states =
        state_of(made_.graph, node, takes_slots ? sizes_.cached_tokens : sizes_.length);
    drop_mask(node);
    bool has_pools = false;
    for (auto const& state : states) {
      bool const pooled = takes_slots && state.by_position;
      has_pools = has_pools || pooled;
      auto shape = state.type.shape;
      if (!pooled) shape.insert(shape.begin(), sizes_.slots);
      made_.graph.tensors.push_back({node.name + "/" + state.name, {state.type.dtype, shape}});
      auto const tensor = static_cast<TensorId>(made_.graph.tensors.size()) - 1;
      made_.states.push_back({add_operand(node, state.name, tensor), state.by_position, pooled});
    }
    if (!takes_slots) node.attrs = node.attrs.with(states_by_text, std::ssize(states));
    if (!has_pools) return;
    if (made_.cache_rows < 0) {
      made_.cache_rows =
          rewriter_.add_input({"decoding/cache_rows", {DType::i32, {sizes_.slots, sizes_.length}}});
    }
    add_operand(node, "cache_rows", made_.cache_rows);
  }

  /// Gives the nodes their states and places. Returns the first for which no earlier token matters.
  std::size_t add_states(std::vector<Node>& nodes) {
    std::size_t head = 0;
    for (std::size_t index = 0; index < nodes.size(); ++index) {
      auto& node = nodes[index];
      auto const behaviour = token_behaviour(made_.graph, node);
      if (node.layer >= 0) head = index + 1;
      if (behaviour == TokenBehaviour::none || behaviour == TokenBehaviour::one_by_one) continue;
      head = index + 1;
      if (behaviour == TokenBehaviour::mixes) add_states(node);
      append_places(node, made_.places, sizes_.length);
    }
    return head;
  }

  TensorId of_asking(TensorId tensor, Node const& reader) {
    auto const type = rewriter_.type(tensor);
    if (!has_tokens(type) || type.extent == Extent::counted) return tensor;
    return ops::taken_tokens(rewriter_, reader, rewriter_.name(tensor) + "/asking",
                             {tensor, made_.asking});
  }

  void keep_to_asking(Node& node) {
    for (auto& input : node.inputs) input = of_asking(input, node);
    for (auto const output : node.outputs)
      resize(made_.graph.tensors[output].type, sizes_.slots, Extent::counted);
  }

  Decoding sizes_;
  DecodingGraph made_;
  GraphRewriter rewriter_;
};

}  // namespace

Decoding decoding_for(std::int64_t prompts, std::int64_t samples, std::int64_t longest_prompt,
                      std::int64_t max_tokens, std::int64_t most_slots) {
  constexpr std::int64_t most_tokens = 512;
  auto const slots = std::clamp<std::int64_t>(prompts * samples, 1, most_slots);
  // A prompt stays until its slowest sample ends.
  auto const held =
      std::clamp<std::int64_t>(prompts, 1, std::min(2 * ceil_div(slots, samples), slots));
  return {.slots = slots,
          .length = longest_prompt + max_tokens - 1,
          .tokens = std::max(slots, std::min(held * longest_prompt, most_tokens)),
          .cached_tokens = held * (longest_prompt - 1) + slots * max_tokens};
}

std::string obstacle_to_caching(Graph const& model) {
  if (!has_tokens(model.tensors[model.logits].type)) return "its logits are not by token";
  for (auto const& node : nodes_for_logits(model)) {
    if (auto why = obstacle_in(model, node); !why.empty()) return why;
  }
  return {};
}

DecodingGraph decoding_graph(Graph model, Decoding const& sizes, Catalog const& catalog) {
  return DecodingRewrite(std::move(model), sizes, catalog).run();
}

}  // namespace keel
