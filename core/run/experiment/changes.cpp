#include "run/experiment/changes.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/values.hpp"
#include "graph/model_file.hpp"
#include "graph/same_model.hpp"
#include "run/experiment/identity.hpp"
#include "run/experiment/model_identity.hpp"
#include "run/experiment/model_source.hpp"
#include "store/checkpoint.hpp"

namespace keel {
namespace {

/// `settings`, which stand at `path`, without the entry that a Difference calls `key`.
Value without_setting(Value const& settings, std::string const& key, std::string const& path = {}) {
  if (settings.kind() == Value::Kind::list) {
    Value::List items;
    for (auto const& item : settings.items()) {
      items.push_back(without_setting(item, key, fmt::format("{}[{}]", path, items.size())));
    }
    return Value::list(std::move(items));
  }
  if (settings.kind() != Value::Kind::map) return settings;
  Value::Map entries;
  for (auto const& [name, value] : settings.entries()) {
    auto const inner = path.empty() ? name : fmt::format("{}.{}", path, name);
    if (inner != key) entries.emplace_back(name, without_setting(value, key, inner));
  }
  return Value::map(std::move(entries));
}

/// Whether the run would get this value if the spec left the key out. Asks the spec's reader, so
/// that plugins' options and computed defaults count too.
bool has_its_default(std::string const& key, Experiment const& experiment, Value const& stored) {
  auto const& resolved = experiment.spec().resolved;
  auto const unset = without_setting(resolved, key);
  if (unset == resolved) return false;
  try {
    auto const open = read_spec({unset}, experiment.catalog());
    auto defaults = setup_defaults(open, stored, Target::Kind::cpu);
    auto const more = optimizer_defaults(open, stored, experiment.model(), [&]() -> Graph const& {
      return experiment.example_graph();
    });
    defaults.insert(defaults.end(), more.begin(), more.end());
    return with_defaults(open.resolved, defaults) == resolved;
  } catch (InputError const&) {
    return false;  // the key is required
  }
}

/// Compares graphs, so that a model file may be rewritten or gain parameters. What a later release
/// reads from the very same config.json is a correction, and no change either.
bool has_its_model(Checkpoint const& checkpoint, Experiment const& experiment) {
  auto const saved = saved_model(checkpoint);
  auto const& model = experiment.model();
  auto const& spec = experiment.spec();
  auto with = model.with;
  for (auto const& entry : model.with.entries()) {
    bool const is_newly_read = !has_key(saved.definition["with"], entry.first) &&
                               spec.model.with[entry.first].is_null() && model.hub &&
                               model.hub_files == saved.hub_files;
    if (is_newly_read) with = without(with, {entry.first});
  }
  auto const built = [&](Value const& definition, Value const& parameters) {
    return build_graph(definition, {parameters, 1, spec.data.seq_len}, experiment.catalog());
  };
  try {
    return same_model(built(saved.definition, saved.with), built(model.definition, with));
  } catch (InputError const&) {
    return false;  // the saved one needs another plugin, or another length
  }
}

bool is_in_model_file(Difference const& change) {
  return change.key.starts_with("model.with") ||
         (change.key.starts_with("model.from.") && change.key != "model.from.weights");
}

}  // namespace

Value saved_identity(Checkpoint const& checkpoint) {
  return checkpoint.record(checkpoint_files::experiment);
}

std::vector<Difference> changes_since(Checkpoint const& checkpoint, Experiment const& experiment,
                                      World const& world) {
  auto changes = differences(saved_identity(checkpoint), experiment_identity(experiment, world));
  std::erase_if(changes, [&](Difference const& change) {
    if (change.key == "model.from.weights" && !change.before.is_null())
      return is_sample_of_first_weights(change.before, experiment, world);
    return change.before.is_null() &&
           has_its_default(change.key, experiment, checkpoint.record(checkpoint_files::spec));
  });
  if (std::any_of(changes.begin(), changes.end(), is_in_model_file) &&
      has_its_model(checkpoint, experiment)) {
    std::erase_if(changes, is_in_model_file);
  }
  return changes;
}

}  // namespace keel
