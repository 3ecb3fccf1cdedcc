#pragma once

#include <algorithm>
#include <functional>
#include <keel/recompute.hpp>
#include <string>
#include <vector>

/// What the strategies that work layer by layer have in common.
namespace keel::recompute {

using NodeFilter = std::function<bool(ForwardNode const&)>;

inline bool has_tag(ForwardNode const& node, std::string const& tag) {
  return std::find(node.tags.begin(), node.tags.end(), tag) != node.tags.end();
}

/// Recomputes what the accepted nodes make inside their layers. What leaves a layer stays, so that
/// no replay reaches into the layer before.
inline RecomputeChoice replay_only(RecomputeProblem const& problem, NodeFilter const& replayed) {
  RecomputeChoice choice(problem.activations.size());
  for (auto const& node : problem.nodes) {
    if (node.layer < 0 || !replayed(node)) continue;
    for (int const output : node.outputs) {
      choice[output].recompute = !problem.activations[output].leaves_layer;
    }
  }
  return choice;
}

/// Recomputes every layer but for the accepted nodes. Their inputs are still rebuilt, and a node
/// that only fetches such an input, like the gather before a split linear, counts as part of that.
inline RecomputeChoice replay_all_but(RecomputeProblem const& problem, NodeFilter const& kept) {
  std::vector<bool> made_by_kept(problem.activations.size());
  std::vector<bool> read_by_kept(problem.activations.size());
  for (auto const& node : problem.nodes) {
    if (node.layer < 0 || !kept(node)) continue;
    for (int const input : node.inputs) read_by_kept[input] = true;
    for (int const output : node.outputs) {
      made_by_kept[output] = !problem.activations[output].leaves_layer;
    }
  }
  auto const only_fetches = [&](ForwardNode const& node) {
    return node.flops == 0 && node.inputs.size() == 1 && node.outputs.size() == 1 &&
           !made_by_kept[node.inputs[0]] && read_by_kept[node.outputs[0]];
  };
  return replay_only(problem,
                     [&](ForwardNode const& node) { return !kept(node) || only_fetches(node); });
}

/// "The model's tags are a, b.", for the end of a message.
inline std::string list_tags(RecomputeProblem const& problem) {
  if (problem.tags.empty()) return "The model has no tags; give its nodes a `tag:`.";
  std::string text = "The model's tags are ";
  for (auto const& tag : problem.tags) text += tag + (&tag == &problem.tags.back() ? "." : ", ");
  return text;
}

inline bool model_has_tag(RecomputeProblem const& problem, std::string const& tag) {
  return std::find(problem.tags.begin(), problem.tags.end(), tag) != problem.tags.end();
}

/// One flag for each layer, set for those in the list `indices`. `key` names it in messages.
inline std::vector<bool> listed_layers(RecomputeProblem const& problem, Value const& indices,
                                       std::string const& key) {
  std::vector<bool> listed(problem.layers);
  if (indices.is_null()) return listed;
  for (auto const& item : indices.items()) {
    if (item.integer() < 0 || item.integer() >= problem.layers) {
      throw InputError(item.position(), key + " names layer " + to_string(item) +
                                            ", but the model's layers are 0 to " +
                                            std::to_string(problem.layers - 1) + ".");
    }
    listed[item.integer()] = true;
  }
  return listed;
}

inline void require_layers(RecomputeProblem const& problem, std::string const& strategy) {
  if (problem.layers > 0) return;
  throw InputError(problem.options.position(),
                   "recompute '" + strategy +
                       "' works block by block, but the model has no blocks. Put its nodes into "
                       "blocks, or use recompute 'auto'.");
}

}  // namespace keel::recompute
