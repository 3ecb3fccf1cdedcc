#include "spec/catalog.hpp"

#include <fmt/core.h>

#include <set>

#include "spec/keys.hpp"
#include "spec/misplaced.hpp"

namespace keel {
namespace {

template <class Entry>
void insert(std::map<std::string, Entry>& entries, std::string const& name, Entry entry,
            char const* kind) {
  if (name.empty()) throw InputError(fmt::format("a plugin adds a nameless {}.", kind));
  if (!entries.emplace(name, std::move(entry)).second) {
    throw InputError(fmt::format("the {} name '{}' is already taken. Choose another.", kind, name));
  }
}

template <class Def>
void add_definition(std::map<std::string, Def>& entries, Def def, char const* kind,
                    Options const& reserved) {
  auto const name = def.name;
  for (auto const& option : reserved) {
    for (auto const& own : def.options) {
      if (own.name != option.name) continue;
      throw InputError(
          fmt::format("{} '{}' declares the option '{}', which is Keel's own. Rename it.", kind,
                      name, own.name));
    }
  }
  std::set<std::string> seen;
  for (auto const& own : def.options) {
    if (seen.insert(own.name).second) continue;
    throw InputError(fmt::format("{} '{}' declares the option '{}' twice.", kind, name, own.name));
  }
  insert(entries, name, std::move(def), kind);
}

}  // namespace

void Catalog::add(OpDef op) { add_definition(ops, std::move(op), "op", op_node_keys()); }

void Catalog::add(OptimizerDef optimizer) {
  auto reserved = optimizer_keys();
  // The core hands these to the update kernel, beside the optimizer's own options.
  reserved.push_back({"lr_ratio"});
  reserved.push_back({"sparse"});
  add_definition(optimizers, std::move(optimizer), "optimizer", reserved);
}

void Catalog::add(RecomputeDef strategy) {
  add_definition(strategies, std::move(strategy), "recompute strategy", recompute_keys());
}

void Catalog::add(LayoutDef layout) {
  for (auto const& [name, other] : layouts) {
    bool const is_rival = (layout.takes_leftover_ranks && other.takes_leftover_ranks) ||
                          (layout.partitions_by_default && other.partitions_by_default);
    if (!is_rival || name == layout.name) continue;
    throw InputError(
        fmt::format("layout '{}' cannot take the leftover ranks or be the default for "
                    "recompute.partition where '{}' already does.",
                    layout.name, name));
  }
  auto const reserved = layout_keys(layout);
  add_definition(layouts, std::move(layout), "layout", reserved);
}

void Catalog::add(ObjectiveDef objective) {
  add_definition(objectives, std::move(objective), "objective", objective_keys());
}

void Catalog::add(TransformDef transform) {
  // The name is a key of a spec's `model`, and of a checkpoint's model.json.
  auto const taken =
      joined(model_keys(),
             {{"classes"}, {"definition"}, {"hub_files"}, {"trained_beside_lora"}, {"transforms"}});
  if (declares(taken, transform.name))
    throw InputError(fmt::format("the transform name '{}' is Keel's own.", transform.name));
  if (transform.takes_plain_value && transform.options.size() != 1)
    throw InputError(fmt::format("transform '{}' needs exactly one option.", transform.name));
  add_definition(transforms, std::move(transform), "transform", {});
}

void Catalog::add(RewardDef reward) {
  add_definition(rewards, std::move(reward), "reward", joined(reward_keys(), {{"command"}}));
}

void Catalog::add_kernel(std::string name, Kernel kernel) {
  insert(kernels, name, std::move(kernel), "kernel");
}

}  // namespace keel
