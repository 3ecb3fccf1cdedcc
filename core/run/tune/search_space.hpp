#pragma once

#include <span>
#include <string>
#include <vector>

#include "plan/mesh.hpp"
#include "plan/simulate/machine_profile.hpp"
#include "run/tune/strategies.hpp"

namespace keel {

/// A point of the search. Each field changes how a job runs, but not what it computes.
struct Setting {
  int layout = 0;  // a mesh with its layouts' options, below SearchSpace::layouts()
  std::int64_t micro_batch = 1;
  int strategy = 0;  // in SearchSpace::strategies()
  Space activation_space = Space::device;
  Space state_space = Space::device;

  bool operator==(Setting const&) const = default;
};

/// All the settings that a spec leaves open.
class SearchSpace {
 public:
  /// `pinned` are the user's overrides, whose keys stay as they are. The spec and the machine must
  /// outlive it.
  SearchSpace(Spec const& spec, Catalog const& catalog, std::vector<std::string> const& pinned,
              int ranks, MachineProfile const& machine);

  /// Those with the least model parallelism come first, and those with the same degrees together.
  int layouts() const { return static_cast<int>(layouts_.size()); }
  Mesh mesh(int layout) const;
  bool have_same_degrees(int layout, int other) const;
  /// Rising.
  std::vector<std::int64_t> micro_batches(Mesh const& mesh) const;
  std::vector<Strategy> const& strategies() const { return strategies_; }
  bool strategy_is_pinned() const;
  /// The fastest first.
  std::vector<Space> activation_spaces() const;
  std::vector<Space> state_spaces() const;

  /// About how many decisions set them apart.
  double distance(Setting const& a, Setting const& b) const;

  /// As KEY=VALUE, without the pinned keys or those that the spec has so already. `budget` is for
  /// a strategy that takes one.
  std::vector<std::string> overrides(Setting const& setting, std::int64_t budget) const;

 private:
  /// One of the maps of options that a layout offers at a degree.
  struct Offer {
    int degree = 1;
    Value choice;
    Value options;  // all of them
  };
  struct Axis {
    LayoutDef const* layout = nullptr;
    Value given;  // its options in the spec, or null
    std::vector<Offer> offers = {};
  };

  bool is_pinned(std::string const& key) const;
  bool micro_batch_is_pinned() const;
  void list_offers(Axis& axis, int degree) const;
  void list_layouts(std::vector<int>& offers, int ranks_left);
  Offer const& offer(int layout, std::size_t axis) const;
  std::vector<Space> spaces(std::string const& key, Space given) const;
  void add_strategy(std::vector<std::string>& list, Strategy const& strategy,
                    std::int64_t budget) const;

  Spec const& spec_;
  std::vector<std::string> pinned_keys_;
  int ranks_;
  MachineProfile const& machine_;
  std::vector<Axis> axes_;
  std::vector<std::vector<int>> layouts_;  // an offer for each axis
  std::vector<Strategy> strategies_;
};

}  // namespace keel
