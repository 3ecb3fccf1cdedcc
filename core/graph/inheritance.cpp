#include "graph/inheritance.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "base/paths.hpp"
#include "base/suggest.hpp"
#include "base/values.hpp"
#include "spec/yaml.hpp"

namespace keel {
namespace {

namespace fs = std::filesystem;
using Kind = Value::Kind;

constexpr std::size_t most_files = 32;

/// A setting's key, and the key of the map that holds it.
struct Keys {
  std::string own;
  std::string outer;
};

bool replaces_whole(Value const& change, Keys const& keys) {
  if (keys.outer == "nodes") return !change["op"].is_null() || !change["block"].is_null();
  return keys.own == "init";
}

Value merged(Value const& base, Value const& change, Keys const& keys) {
  auto const placed = [&](Value const& value) {
    return value.at(change.position(), change.key_position());
  };
  if (keys.own == "require" && keys.outer != "with" && change.kind() != Kind::map) {
    auto conditions = items_of(base);
    for (auto const& condition : items_of(change)) conditions.push_back(condition);
    return placed(Value::list(conditions));
  }
  if (base.kind() != Kind::map || change.kind() != Kind::map || replaces_whole(change, keys))
    return change;

  Value::Map entries;
  for (auto const& [key, value] : base.entries()) {
    if (!has_key(change, key)) {
      entries.emplace_back(key, value);
    } else if (!change[key].is_null()) {
      entries.emplace_back(key, merged(value, change[key], {key, keys.own}));
    }
  }
  // Only in these does a null of its own mean something.
  bool const keeps_nulls = keys.own == "with" || keys.own == "read" || keys.own == "write";
  Value::Map added;
  std::ranges::copy_if(change.entries(), std::back_inserter(added), [&](auto const& entry) {
    return !has_key(base, entry.first) && (keeps_nulls || !entry.second.is_null());
  });
  // The first pattern that fits wins, and the base's last one fits everything.
  bool const goes_first = keys.own == "names" && keys.outer == "huggingface";
  entries.insert(goes_first ? entries.begin() : entries.end(), added.begin(), added.end());
  return placed(Value::map(std::move(entries)));
}

std::vector<std::string> shipped_names() {
  std::vector<std::string> names;
  for (auto const& entry : fs::recursive_directory_iterator(models_dir())) {
    if (entry.path().extension() == ".yaml")
      names.push_back(entry.path().lexically_relative(models_dir()).replace_extension());
  }
  std::ranges::sort(names);
  return names;
}

/// A name with an extension is a file, and one without is among Keel's own.
fs::path base_file(Value const& name, fs::path const& child) {
  if (name.kind() != Kind::text) {
    throw InputError(name.position(),
                     fmt::format("`extends` takes a shipped model's name or a file, or a list of "
                                 "them, not {}.",
                                 describe(name)));
  }
  bool const is_file = fs::path(name.text()).has_extension();
  auto file = is_file ? child.parent_path() / name.text() : models_dir() / (name.text() + ".yaml");
  std::error_code ignored;
  if (fs::is_regular_file(file, ignored)) return file;
  if (is_file)
    throw InputError(name.position(), fmt::format("extends: there is no file {}.", file.string()));
  throw InputError(name.position(),
                   fmt::format("extends: {} is none of Keel's models, and a file needs its "
                               "extension.{}",
                               describe(name), suggest(name.text(), shipped_names())));
}

/// Applies each file once, after its own bases.
class Lineage {
 public:
  void apply(fs::path const& file, Position const& named_at) {
    auto const identity = fs::weakly_canonical(file);
    if (applied_.contains(identity)) return;
    if (!opened_.insert(identity).second) {
      throw InputError(named_at, fmt::format("extends: {} builds on this file, so this file cannot "
                                             "build on it.",
                                             file.string()));
    }
    if (opened_.size() > most_files) {
      throw InputError(named_at,
                       fmt::format("extends: this is beyond the limit of {} files.", most_files));
    }
    auto contents = read_yaml(file);
    if (contents.kind() == Kind::map) {
      for (auto const& base : items_of(contents["extends"]))
        apply(base_file(base, file), base.position());
      contents = without(contents, {"extends"});
    } else if (opened_.size() > 1) {
      throw InputError({file}, "a model file must be a map of keys such as `with` and `nodes`.");
    }
    model_ = merged(model_, contents, {});
    applied_.insert(identity);
  }

  Value const& model() const { return model_; }

 private:
  Value model_;
  std::set<fs::path> opened_;
  std::set<fs::path> applied_;
};

}  // namespace

Value read_model_file(fs::path const& file) {
  Lineage lineage;
  lineage.apply(file, {});
  return lineage.model();
}

}  // namespace keel
