#include "run/tune/example_sizes.hpp"

#include <algorithm>

#include "data/shared_starts.hpp"
#include "run/experiment/prompt_data.hpp"

namespace keel {
namespace {

constexpr std::int64_t least_examples = 1024;

Lengths size_at(std::int64_t position, Dataset const& data, Graph const& graph) {
  std::vector<void*> const no_rows(graph.inputs.size(), nullptr);
  auto const tokens = data.fill(position, no_rows);
  auto const example = data.example(position);
  auto counted = tokens;
  std::int64_t shared = 0;
  for (std::size_t input = 0; input < graph.inputs.size(); ++input) {
    auto const& words = example[input];
    if (graph.inputs[input].role == InputRole::ids)
      shared = shared_tokens(data, position, static_cast<int>(input));
    if (graph.inputs[input].role != InputRole::labels || !words) continue;
    counted = std::min(tokens, std::ssize(*words) - std::ranges::count(*words, ignored_label));
  }
  return {tokens, counted, std::ssize(data.documents(position)), tokens - shared};
}

}  // namespace

ExampleSizes example_sizes(Experiment const& experiment) {
  auto const& spec = experiment.spec();
  if (!spec.data.pack || !has_ragged_examples(spec.data)) return {};
  try {
    bool const samples = samples_rollouts(spec);
    auto const count = samples ? spec.train.batch : round_up(least_examples, spec.train.batch);
    auto const stand_ins = samples ? stand_in_examples(experiment, 0, count) : nullptr;
    Dataset const& data = samples ? *stand_ins : *experiment.data().train;
    ExampleSizes sizes;
    for (std::int64_t position = 0; position < count; ++position)
      sizes.push_back(size_at(position, data, experiment.example_graph()));
    return sizes;
  } catch (InputError const&) {
    return {};  // as when planning for another machine; the forecast says that its rows are full
  }
}

}  // namespace keel
