#include "graph/tokens.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "graph/queries.hpp"

namespace keel {

TokenBehaviour token_behaviour(Graph const& graph, Node const& node) {
  auto const& op = *node.op;
  auto const site = site_of(graph, node);
  if (std::ranges::none_of(site.inputs, has_tokens) &&
      std::ranges::none_of(site.outputs, has_tokens))
    return TokenBehaviour::none;
  if (!site.inputs.empty() && has_tokens(site.inputs[0])) {
    if (op.mixer) return TokenBehaviour::mixes;
    if (op.reducer && (!op.reducer->picks_first_token || op.reducer->picks_first_token(site)))
      return TokenBehaviour::reduces;
    if (op.takes_places)
      return splits_by_items(op, site, 2) ? TokenBehaviour::by_position : TokenBehaviour::mixes;
  }
  bool const is_free = op.position_free && splits_by_items(op, site, 2);
  return is_free ? TokenBehaviour::one_by_one : TokenBehaviour::unknown;
}

std::string why_unknown(Graph const& graph, Node const& node) {
  if (!splits_by_items(*node.op, site_of(graph, node), 2))
    return fmt::format("{} ({}) mixes the positions of an example", node.name, node.op->name);
  return fmt::format("the op '{}' of {} sets neither `position_free` nor `takes_places`",
                     node.op->name, node.name);
}

bool looks_ahead(Graph const& graph, Node const& node) {
  if (token_behaviour(graph, node) != TokenBehaviour::mixes) return false;
  auto const& mixer = node.op->mixer;
  return !mixer || (mixer->looks_ahead && mixer->looks_ahead(site_of(graph, node)));
}

TensorId mask_of(Node const& node) {
  auto const mask = find_operand(node.attrs, node.inputs.size(), "mask");
  return mask ? node.inputs[*mask] : -1;
}

TensorId marks_of_reducer(Node const& node) {
  auto const& reducer = node.op->reducer;
  return reducer && reducer->marks_input >= 0 ? node.inputs[reducer->marks_input] : -1;
}

// What ranks may split by tokens can as well be split over time.
bool splits_by_items(OpDef const& op, OpSite const& site, int leading) {
  if (site.outputs[0].leading < leading) return false;
  auto const splits = splits_of(op, site, 2);
  for (int dim = 0; dim < leading; ++dim) {
    auto const follows = [dim](Placement placement, TensorType const& type) {
      return placement == (type.leading > 0 ? Placement::split(dim) : Placement::replicated());
    };
    auto const fits = [&](Split const& split) {
      return std::equal(split.inputs.begin(), split.inputs.end(), site.inputs.begin(),
                        site.inputs.end(), follows) &&
             std::equal(split.outputs.begin(), split.outputs.end(), site.outputs.begin(),
                        site.outputs.end(), follows);
    };
    if (site.outputs[0].shape[dim] > 1 && std::none_of(splits.begin(), splits.end(), fits)) {
      return false;
    }
  }
  return true;
}

void append_places(Node& node, TensorId places, std::int64_t padded_length) {
  node.inputs.push_back(places);
  node.attrs = with_operand(node.attrs, "places").with("padded_length", padded_length);
}

}  // namespace keel
