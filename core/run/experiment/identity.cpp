#include "run/experiment/identity.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "base/checksum.hpp"
#include "base/describe.hpp"
#include "data/dataset.hpp"
#include "graph/model_file.hpp"
#include "run/experiment/model_source.hpp"
#include "run/plugins/plugin_loader.hpp"
#include "spec/json.hpp"

namespace keel {
namespace {

Value fingerprint(std::uint64_t sum) { return fmt::format("checksum {:016x}", sum); }

Value without(Value const& map, std::set<std::string> const& keys) {
  Value::Map kept;
  for (auto const& entry : map.entries()) {
    if (!keys.contains(entry.first)) kept.push_back(entry);
  }
  return Value::map(kept);
}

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

void compare(std::string const& key, Value const& before, Value const& after,
             std::vector<Difference>& found) {
  if (before == after) return;
  auto const both = [&](Value::Kind kind) { return before.kind() == kind && after.kind() == kind; };
  auto const inner = [&](std::string const& name) { return key.empty() ? name : key + "." + name; };
  if (both(Value::Kind::list) && before.items().size() == after.items().size()) {
    for (std::size_t i = 0; i < before.items().size(); ++i) {
      compare(fmt::format("{}[{}]", key, i), before.items()[i], after.items()[i], found);
    }
  } else if (both(Value::Kind::map)) {
    for (auto const& [name, value] : before.entries())
      compare(inner(name), value, after[name], found);
    for (auto const& [name, value] : after.entries()) {
      if (before[name].is_null()) compare(inner(name), {}, value, found);
    }
  } else {
    found.push_back({key, before, after});
  }
}

std::string shown(Value const& value) {
  constexpr std::size_t longest = 80;
  if (value.is_null()) return "unset";
  auto text = value.kind() == Value::Kind::text ? value.text() : to_string(value);
  return text.size() <= longest ? text : describe(value);
}

Value model_identity(Experiment const& experiment, World const& world) {
  auto const& model = experiment.model();
  auto const* const weights = experiment.stored_weights(world);
  auto const record = parse_json(model_record(model), checkpoint_files::model);
  return Value::map({
      {"with", model_parameters(model.definition, model.with)},
      {"from", without_hints(without(model.definition, {"with", "huggingface"}))
                   .with("weights", weights != nullptr
                                        ? weights_fingerprint(*weights, experiment.example_graph())
                                        : Value())},
      {"fresh", experiment.spec().model.fresh},
      {"lora", record["lora"]},
  });
}

}  // namespace

Value experiment_identity(Experiment const& experiment, World const& world) {
  auto const& resolved = experiment.spec().resolved;
  auto const& files = experiment.tokenizer().files();
  auto const data = without(resolved["data"], {"train", "valid", "tokenizer", "cache"})
                        .with("train", "checksum " + experiment.data().fingerprint)
                        .with("tokenizer", fingerprint(checksum(files.at("tokenizer.json"))));
  return Value::map({
      {"model", model_identity(experiment, world)},
      {"data", data},
      {"train", without(resolved["train"],
                        {"steps", "epochs", "micro_batch", "stop_at", "time_limit", "watchdog"})},
      {"optimizer", without(resolved["optimizer"], {"offload", "resident"})},
  });
}

std::vector<Difference> differences(Value const& before, Value const& after) {
  std::vector<Difference> found;
  compare({}, before, after, found);
  return found;
}

std::string describe(std::vector<Difference> const& found, std::string const& before,
                     std::string const& after) {
  constexpr std::size_t most = 8;
  std::string text;
  for (std::size_t i = 0; i < std::min(most, found.size()); ++i) {
    text += fmt::format("\n  {}: {} {}, {} {}", found[i].key, shown(found[i].before), before,
                        shown(found[i].after), after);
  }
  if (found.size() > most) text += fmt::format("\n  and {} more", found.size() - most);
  return text;
}

void require_same(Value const& mine, World const& world) {
  auto const text = to_string(mine);
  auto const sums = world.all_gather(checksum(text));
  for (int rank = 1; rank < world.size(); ++rank) {
    // Texts that differ only in the order of their keys are the same.
    if (std::find(sums.begin(), sums.end(), sums[rank]) != sums.begin() + rank) continue;
    auto const first = parse_json(world.broadcast(text), "rank 0");
    auto const found = differences(first, parse_json(world.broadcast(text, rank), "another rank"));
    if (found.empty()) continue;
    throw InputError("the ranks were not started alike:" +
                     describe(found, "on rank 0", fmt::format("on rank {}", rank)) +
                     "\nGive every rank the same spec, files and plugins.");
  }
}

void require_same_spec(Experiment const& experiment, World const& world) {
  if (world.size() == 1) return;
  auto const& spec = experiment.spec();
  auto plugins = Value::map({});
  world.together([&] {
    std::vector<std::string> listed;
    for (auto const& file : plugin_files({spec.resolved})) listed.push_back(file);
    for (auto const& file : loaded_plugins(listed)) {
      plugins = plugins.with(file.filename(), fingerprint(file_checksum(File::open(file))));
    }
  });
  // A node may keep its cache and its scratch files wherever it likes.
  require_same(spec.resolved.with("plugins", plugins)
                   .with("data", without(spec.resolved["data"], {"cache"}))
                   .with("output", without(spec.resolved["output"], {"scratch"}))
                   .with("model file", experiment.model().definition),
               world);
}

}  // namespace keel
