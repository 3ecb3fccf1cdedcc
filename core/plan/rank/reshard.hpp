#pragma once

#include <optional>

#include "plan/rank/plan_builder.hpp"

namespace keel {

/// A change of one tensor's placement on one mesh axis.
struct Reshard {
  std::string label;
  int axis = 0;
  Placements from;
  Placements to;
};

/// A local tensor cut along one dimension into a part for each rank of the axis, end to end.
struct Parts {
  std::vector<std::int64_t> counts;
  /// Between the tensor and each part. There are none if the parts lie end to end in it.
  std::vector<std::shared_ptr<Signature const>> copies;
};

/// What a reshard works out for its first micro-batch, and the others share.
struct ReshardParts {
  std::optional<Parts> sent;
  std::optional<Parts> received;
};

/// Emits the collective that it takes, if any, and the copies that pack and unpack for it. Only
/// completing a partial sum may be done in place.
void emit_reshard(PlanBuilder& builder, Reshard const& reshard, MeshCoord const& coord,
                  Operand const& from, Operand const& to, ReshardParts& known);

/// Moves the parts of a split tensor to the rank at coordinate `root`, or from it. `whole` has no
/// memory on the others.
void emit_gather_to(int root, PlanBuilder& builder, Reshard const& reshard, MeshCoord const& coord,
                    Operand const& part, Operand const& whole);
void emit_scatter_from(int root, PlanBuilder& builder, Reshard const& reshard,
                       MeshCoord const& coord, Operand const& whole, Operand const& part);

}  // namespace keel
