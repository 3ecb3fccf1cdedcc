#pragma once

#include "plan/rank/plan_builder.hpp"

namespace keel {

/// A change of one tensor's placement on one mesh axis.
struct Reshard {
  std::string label;
  int axis = 0;
  Placements from;
  Placements to;
};

/// Emits the collective that it takes, if any, and the copies that pack and unpack for it. Only
/// completing a partial sum may be done in place.
void emit_reshard(PlanBuilder& builder, Reshard const& reshard, Seat const& seat,
                  Operand const& from, Operand const& to);

}  // namespace keel
