#pragma once

#include <string>
#include <vector>

#include "plan/compile.hpp"

namespace keel {

/// How one parameter is trained.
struct ParameterPolicy {
  ParameterInfo info;
  Format format = {};  // of the weight that kernels read
  bool frozen = true;
  std::string color;
  OptimizerDef const* optimizer = nullptr;  // null if frozen
  Value attrs;                              // what its kernels get
  std::vector<Slot> slots;
  bool lazy = false;  // only the rows that tokens touch are updated

  bool whole_matrix() const { return optimizer != nullptr && optimizer->whole_matrices; }
  /// Whether the optimizer keeps an fp32 copy of the weight.
  bool has_master() const { return !frozen && format != DType::f32; }
  /// Cuts fall on multiples of this many elements.
  std::int64_t block() const;
  /// On a rank that updates `count` elements: of one slot, and of the master and all slots.
  std::int64_t slot_bytes(Slot const& slot, std::int64_t count) const;
  std::int64_t state_bytes(std::int64_t count) const;
};

/// Applies the optimizer's groups. Outside training, and where the loss does not depend on it, a
/// parameter is frozen.
std::vector<ParameterPolicy> make_policies(Job const& job);

}  // namespace keel
