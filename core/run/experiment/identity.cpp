#include "run/experiment/identity.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/checksum.hpp"
#include "base/values.hpp"
#include "data/dataset.hpp"
#include "graph/model_file.hpp"
#include "run/experiment/model_source.hpp"
#include "spec/json.hpp"

namespace keel {
namespace {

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

/// The first elements of each tensor tell two sets of weights apart, and cost next to nothing.
Value weights_fingerprint(TensorSource const& weights, Graph const& graph) {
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
  return weights != nullptr ? weights_fingerprint(*weights, experiment.example_graph()) : Value();
}

Value model_identity(Experiment const& experiment, World const& world) {
  auto const& model = experiment.model();
  auto const record = parse_json(model_record(model), checkpoint_files::model);
  return Value::map({
      {"with", model_parameters(model.definition, model.with)},
      {"from", without_hints(without(model.definition, {"with", "huggingface"}))
                   .with("weights", first_weights(experiment, world))},
      {"fresh", experiment.spec().model.fresh},
      {"lora", record["lora"]},
  });
}

}  // namespace

Value fingerprint(std::uint64_t sum) { return fmt::format("checksum {:016x}", sum); }

Value experiment_identity(Experiment const& experiment, World const& world) {
  auto const& resolved = experiment.spec().resolved;
  auto const& files = experiment.tokenizer().files();
  auto const data = without(resolved["data"], {"train", "valid", "tokenizer", "cache", "pack"})
                        .with("train", "checksum " + experiment.data().fingerprint)
                        .with("tokenizer", fingerprint(checksum(files.at("tokenizer.json"))));
  return Value::map({
      {"model", model_identity(experiment, world)},
      {"data", data},
      {"train", without(resolved["train"], {"steps", "epochs", "micro_batch", "stop_at",
                                            "time_limit", "watchdog", "attention"})},
      {"optimizer", without(resolved["optimizer"], {"offload", "resident"})},
  });
}

}  // namespace keel
