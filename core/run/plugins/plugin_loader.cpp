#include "run/plugins/plugin_loader.hpp"

#include <dlfcn.h>
#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <sstream>

#include "base/paths.hpp"
#include "base/values.hpp"
#include "kernels/builtin.hpp"
#include "kernels/stamp.hpp"
#include "kernels/step/step.hpp"
#include "ops/builtin.hpp"
#include "run/plugins/plugin_stamp.hpp"

namespace keel {
namespace {

namespace fs = std::filesystem;

// The field that a definition lacks although Keel would call it, or null.

char const* missing_field(OpDef const& op) { return op.infer || op.build ? nullptr : "infer"; }

char const* missing_field(OptimizerDef const& optimizer) {
  if (!optimizer.update) return "update";
  return optimizer.sums > 0 && !optimizer.measure ? "measure" : nullptr;
}

char const* missing_field(RecomputeDef const& strategy) {
  return strategy.choose ? nullptr : "choose";
}

char const* missing_field(LayoutDef const& layout) { return layout.arrange ? nullptr : "arrange"; }

char const* missing_field(ObjectiveDef const& objective) {
  if (objective.sample && !objective.read) return "read";
  return objective.read && objective.fields.empty() ? "fields" : nullptr;
}

char const* missing_field(TransformDef const& transform) {
  return transform.apply ? nullptr : "apply";
}

char const* missing_field(RewardDef const& reward) { return reward.score ? nullptr : "score"; }

/// Refuses incomplete definitions, and remembers who added each name, so that a clash can name both
/// files.
class CheckedRegistry : public Registry {
 public:
  explicit CheckedRegistry(Registry& registry) : registry_(registry) {}

  void set_source(std::string source) { source_ = std::move(source); }

  void add(OpDef op) override { forward("op", std::move(op)); }
  void add(OptimizerDef optimizer) override { forward("optimizer", std::move(optimizer)); }
  void add(RecomputeDef strategy) override { forward("recompute strategy", std::move(strategy)); }
  void add(LayoutDef layout) override { forward("layout", std::move(layout)); }
  void add(ObjectiveDef objective) override {
    objective.file = source_;
    forward("objective", std::move(objective));
  }
  void add(TransformDef transform) override { forward("transform", std::move(transform)); }
  void add(RewardDef reward) override {
    reward.file = source_;
    forward("reward", std::move(reward));
  }
  void add_kernel(std::string name, Kernel kernel) override {
    claim("kernel", name);
    registry_.add_kernel(std::move(name), std::move(kernel));
  }

 private:
  template <class Definition>
  void forward(char const* kind, Definition definition) {
    if (auto const* const field = missing_field(definition)) {
      throw InputError(
          fmt::format("the {} '{}' has no `{}`. Set that field.", kind, definition.name, field));
    }
    claim(kind, definition.name);
    registry_.add(std::move(definition));
  }

  void claim(char const* kind, std::string const& name) {
    auto const [entry, is_new] = sources_.emplace(fmt::format("{} '{}'", kind, name), source_);
    if (is_new) return;
    throw InputError(fmt::format("the {} is already defined by {}. Give it another name.",
                                 entry->first, entry->second));
  }

  Registry& registry_;
  std::string source_ = "Keel itself";
  std::map<std::string, std::string> sources_;
};

struct PluginFile {
  fs::path path;
  Position named_at = {};
};

/// Sorted, since a directory's own order may differ from rank to rank.
std::vector<fs::path> plugins_in(fs::path const& folder) {
  std::vector<fs::path> found;
  std::error_code absent;
  for (auto const& entry : fs::directory_iterator(folder, absent)) {
    if (entry.path().extension() != ".so" || !entry.is_regular_file()) continue;
    // Other libraries and linker scripts may share the folder.
    if (is_elf(entry.path()) && !read_stamps(entry.path()).empty()) found.push_back(entry.path());
  }
  std::sort(found.begin(), found.end());
  return found;
}

std::vector<fs::path> plugins_on_search_path() {
  char const* const setting = std::getenv("KEEL_PLUGIN_PATH");
  std::istringstream folders(setting == nullptr ? "" : setting);
  std::vector<fs::path> found;
  for (std::string folder; std::getline(folders, folder, ':');) {
    if (folder.empty()) continue;
    if (fs::is_regular_file(folder)) {
      throw InputError(fmt::format(
          "KEEL_PLUGIN_PATH names the file {}. Name its folder, or list it under 'plugins'.",
          folder));
    }
    for (auto& file : plugins_in(folder)) found.push_back(std::move(file));
  }
  return found;
}

std::vector<PluginFile> all_plugins(Value::List const& named) {
  std::vector<PluginFile> all;
  auto const add = [&](PluginFile file) {
    std::error_code error;
    if (auto real = fs::canonical(file.path, error); !error) file.path = std::move(real);
    auto const same = [&](PluginFile const& other) { return other.path == file.path; };
    if (std::none_of(all.begin(), all.end(), same)) all.push_back(std::move(file));
  };
  for (auto const& file : plugins_in(plugins_dir())) add({file});
  if (all.empty()) {
    throw std::runtime_error(fmt::format("this installation is incomplete: {} holds no plugins",
                                         plugins_dir().string()));
  }
  auto const searched = plugins_on_search_path();
  for (auto const& file : searched) add({file});
  for (auto const& name : named) {
    PluginFile const file{name.text(), name.position()};
    auto const same_name = [&](fs::path const& other) {
      return other.filename() == file.path.filename();
    };
    std::error_code error;
    if (fs::exists(file.path, error) || std::none_of(searched.begin(), searched.end(), same_name)) {
      add(file);
    }
  }
  return all;
}

void check_plugin(fs::path const& file) {
  auto const name = file.string();
  std::error_code error;
  auto const status = fs::status(file, error);
  if (status.type() == fs::file_type::not_found) {
    throw InputError(
        fmt::format("the plugin {} does not exist. Build it, or mend the path.", name));
  }
  if (error) throw InputError(fmt::format("{} cannot be read: {}.", name, error.message()));
  if (!fs::is_regular_file(status)) {
    throw InputError(fmt::format(
        "the plugin {} is not a file. Name the .so itself; folders go in KEEL_PLUGIN_PATH.", name));
  }
  auto const stamps = read_stamps(file);
  if (stamps.empty()) {
    throw InputError(fmt::format(
        "{} is not a Keel plugin: it has no stamp. A plugin's source uses KEEL_PLUGIN.", name));
  }
  for (auto const& stamp : stamps) {
    auto const mismatch = stamp_mismatch(stamp, core_stamp());
    if (mismatch.empty()) continue;
    throw InputError(
        fmt::format("the plugin {} {}. Build it again against this Keel.", name, mismatch));
  }
}

}  // namespace

Catalog load_catalog(std::vector<std::string> const& files) {
  return load_catalog_for(Value::list({files.begin(), files.end()}));
}

Catalog load_catalog_for(Value const& files) {
  Catalog catalog;
  CheckedRegistry registry(catalog);
  add_builtin_ops(registry);
  add_builtin_kernels(registry);
  add_step_kernels(registry);
  for (auto const& file : all_plugins(items_of(files))) {
    registry.set_source(file.path.string());
    try {
      load_plugin(file.path, registry);
    } catch (InputError const& error) {
      throw InputError(file.named_at, error.what());
    }
  }
  return catalog;
}

std::vector<fs::path> loaded_plugins(std::vector<std::string> const& files) {
  std::vector<fs::path> paths;
  for (auto const& file : all_plugins({files.begin(), files.end()})) paths.push_back(file.path);
  return paths;
}

void load_plugin(fs::path const& file, Registry& registry) {
  check_plugin(file);
  auto const name = file.string();
  // Never closed: catalogs, exceptions and Kokkos all keep pointers into a plugin's code.
  void* const library = dlopen(fs::absolute(file).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    throw InputError(fmt::format("the plugin {} cannot be loaded: {}", name, dlerror()));
  }
  auto const entry = reinterpret_cast<void (*)(Registry&)>(dlsym(library, "keel_plugin"));
  if (entry == nullptr) {
    throw InputError(fmt::format(
        "{} is not a Keel plugin: it has no entry. A plugin's source uses KEEL_PLUGIN.", name));
  }
  try {
    entry(registry);
  } catch (InputError const& error) {
    throw InputError(fmt::format("{}: {}", name, error.what()));
  } catch (std::exception const& error) {
    throw std::runtime_error(fmt::format("the plugin {} failed to start: {}", name, error.what()));
  }
}

}  // namespace keel
