#pragma once

#include <vector>

#include "plan/rank/plan_builder.hpp"

namespace keel {

/// A kernel whose operands may lie in another memory space than the one that it runs on.
struct StagedCall {
  Signature signature;  // `on_host` says where it runs
  std::vector<Operand> inputs;
  std::vector<Operand> outputs;  // they are read too
  std::int64_t scratch_bytes = 0;
};

/// Runs calls that all run in one place. While one computes, the next one's operands are copied in
/// and the last one's out, through a ring of three buffers of `staging_bytes`.
void emit_staged(PlanBuilder& builder, std::vector<StagedCall> const& calls,
                 std::int64_t staging_bytes, Span step_state);

}  // namespace keel
