#pragma once

#include "plan/rank/plan_builder.hpp"

namespace keel {

/// Adds up some doubles over the whole mesh, so that every rank has the same bits.
void emit_sum_over_ranks(PlanBuilder& builder, MeshCoord const& coord, std::string const& label,
                         Span doubles);

/// The end of a training step: the gradient norm, the decision to clip or skip, and the update.
void emit_update(PlanBuilder& builder, ShardedJob const& sharded, Storage const& storage);

}  // namespace keel
