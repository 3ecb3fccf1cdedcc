#pragma once

#include <string>
#include <vector>

#include "plan/compile.hpp"

namespace keel {

/// How one parameter is trained.
struct ParameterPolicy {
  ParameterInfo info;
  bool frozen = true;
  std::string color;
  OptimizerDef const* optimizer = nullptr;  // null if frozen
  Value attrs;                              // what its kernels get
  std::vector<Slot> slots;

  bool whole_matrix() const { return optimizer != nullptr && optimizer->whole_matrices; }
};

/// Applies the optimizer's groups. Outside training, and where the loss does not depend on it, a
/// parameter is frozen.
std::vector<ParameterPolicy> make_policies(Job const& job);

}  // namespace keel
