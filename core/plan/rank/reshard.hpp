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
void emit_reshard(PlanBuilder& builder, Reshard const& reshard, MeshCoord const& coord,
                  Operand const& from, Operand const& to);

/// Moves the parts of a split tensor to the rank at coordinate `root`, or from it. `whole` has no
/// memory on the others.
void emit_gather_to(int root, PlanBuilder& builder, Reshard const& reshard, MeshCoord const& coord,
                    Operand const& part, Operand const& whole);
void emit_scatter_from(int root, PlanBuilder& builder, Reshard const& reshard,
                       MeshCoord const& coord, Operand const& whole, Operand const& part);

}  // namespace keel
