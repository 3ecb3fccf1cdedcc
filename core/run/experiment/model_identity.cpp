#include "run/experiment/model_identity.hpp"

#include <algorithm>
#include <numeric>

#include "base/checksum.hpp"
#include "base/values.hpp"
#include "graph/model_file.hpp"
#include "run/experiment/identity.hpp"
#include "run/experiment/model_source.hpp"
#include "store/elements.hpp"

namespace keel {
namespace {

constexpr char const* whole = "whole ";

/// Tags and split hints serve recompute and layouts, which are free to change.
Value without_hints(Value const& value) {
  if (value.kind() != Value::Kind::map) return value;
  bool const is_node =
      value["op"].kind() == Value::Kind::text || value["block"].kind() == Value::Kind::text;
  if (is_node) return without(value, {"tag", "split"});
  auto entries = value.entries();
  for (auto& entry : entries) entry.second = without_hints(entry.second);
  return Value::map(entries);
}

/// Ranks share the reading. The sum depends neither on who reads a tensor nor on their order.
Value weights_fingerprint(TensorSource const& weights, Graph const& graph, World const& world) {
  std::uint64_t mine = 0;
  world.together([&] {
    std::vector<float> values;
    for (auto i = world.rank(); i < std::ssize(graph.parameters); i += world.size()) {
      auto const& [name, type] = graph.tensors[graph.parameters[i].tensor];
      if (!weights.shape(name)) continue;
      Checksum sum;
      sum.add(name.data(), name.size());
      for (std::int64_t first = 0; first < elements(type.shape); first += transfer_elements) {
        values.resize(std::min(transfer_elements, elements(type.shape) - first));
        weights.read(name, first, values);
        sum.add(values.data(), values.size() * sizeof(float));
      }
      mine += sum.value();
    }
  });
  auto const sums = world.all_gather(mine);
  return whole + fingerprint(std::accumulate(sums.begin(), sums.end(), std::uint64_t{0})).text();
}

/// What the checkpoints of earlier releases have instead: a sum of each tensor's first elements.
Value sampled_fingerprint(TensorSource const& weights, Graph const& graph) {
  constexpr std::int64_t sample = 64;
  Checksum sum;
  for (auto const& parameter : graph.parameters) {
    auto const& tensor = graph.tensors[parameter.tensor];
    if (!weights.shape(tensor.name)) continue;
    std::vector<float> values(std::min(sample, elements(tensor.type.shape)));
    weights.read(tensor.name, 0, values);
    sum.add(values.data(), values.size() * sizeof(float));
  }
  return fingerprint(sum.value());
}

Value first_weights(Experiment const& experiment, World const& world) {
  if (experiment.has_recorded_base()) return experiment.recorded_weights();
  auto const* const weights = experiment.stored_weights(world);
  if (weights == nullptr) return {};
  return weights_fingerprint(*weights, experiment.example_graph(), world);
}

}  // namespace

bool is_sample_of_first_weights(Value const& saved, Experiment const& experiment,
                                World const& world) {
  if (saved.kind() != Value::Kind::text || saved.text().starts_with(whole)) return false;
  auto const* const weights = experiment.stored_weights(world);
  return weights != nullptr && saved == sampled_fingerprint(*weights, experiment.example_graph());
}

Value model_identity(Value const& stated, Experiment const& experiment, World const& world) {
  auto const& model = experiment.model();
  auto all = stated;  // a model keeps the transforms that it was trained with
  for (auto const& [name, options] : model.transforms.options.entries())
    all = all.with(name, options);
  return all.with("with", model_parameters(model.definition, model.with))
      .with("from", without_hints(without(model.definition, {"with", "huggingface"}))
                        .with("weights", first_weights(experiment, world)));
}

}  // namespace keel
