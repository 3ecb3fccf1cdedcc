#include "run/experiment/changes.hpp"

#include <fmt/core.h>

#include "run/experiment/identity.hpp"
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

/// Asks the spec's reader, so that plugins' options and computed defaults count too.
bool has_its_default(std::string const& key, Experiment const& experiment) {
  auto const& resolved = experiment.spec().resolved;
  auto const unset = without_setting(resolved, key);
  try {
    return unset != resolved && read_spec({unset}, experiment.catalog()).resolved == resolved;
  } catch (InputError const&) {
    return false;  // the key is required
  }
}

}  // namespace

Value saved_identity(Checkpoint const& checkpoint) {
  return checkpoint.record(checkpoint_files::experiment);
}

std::vector<Difference> changes_since(Checkpoint const& checkpoint, Experiment const& experiment,
                                      World const& world) {
  auto changes = differences(saved_identity(checkpoint), experiment_identity(experiment, world));
  std::erase_if(changes, [&](Difference const& change) {
    return change.before.is_null() && has_its_default(change.key, experiment);
  });
  return changes;
}

}  // namespace keel
