#pragma once

#include <string>
#include <vector>

#include "plan/simulate/machine_profile.hpp"
#include "spec/spec.hpp"

namespace keel {

/// A point of the search. Each field changes how a job runs, but not what it computes.
struct Setting {
  std::vector<int> degrees;    // for each layout of the space
  std::vector<Value> options;  // likewise: one of its choices at that degree
  std::int64_t micro_batch = 1;
  int strategy = 0;  // these three count from the one that saves the least memory
  int activation_offload = 0;
  int state_offload = 0;
};

/// The settings that a spec leaves open, and which of them lie next to each other.
class SearchSpace {
 public:
  /// `pinned` are the user's overrides, whose keys stay as they are. The spec and the machine must
  /// outlive it.
  SearchSpace(Spec const& spec, Catalog const& catalog, std::vector<std::string> const& pinned,
              int ranks, MachineProfile const& machine);

  /// The one nearest to the spec, and a frugal one with the least model parallelism.
  std::vector<Setting> starts() const;
  std::vector<Setting> neighbours(Setting const& setting) const;

  /// Whether its strategy needs a budget, and takes several plans to choose.
  bool has_budget(Setting const& setting) const;
  /// As KEY=VALUE, without the pinned keys or those that the spec has so already.
  std::vector<std::string> overrides(Setting const& setting, std::int64_t budget = 0) const;

 private:
  struct Axis {
    LayoutDef const* layout = nullptr;
    Value given;  // its options in the spec, or null
  };

  bool is_pinned(std::string const& key) const;
  bool strategy_is_pinned() const;
  void list_meshes(std::vector<int> degrees, int ranks_left);
  std::vector<Value> choices(std::size_t axis, int degree) const;
  std::vector<std::int64_t> micro_batches(std::vector<int> const& degrees) const;
  /// With the options and the micro-batch that come nearest to the old ones.
  Setting on_mesh(Setting setting, std::vector<int> const& degrees) const;

  Spec const& spec_;
  std::vector<std::string> pinned_keys_;
  MachineProfile const& machine_;
  std::vector<char const*> offloads_;
  std::vector<Axis> axes_;
  std::vector<std::vector<int>> meshes_;
};

}  // namespace keel
