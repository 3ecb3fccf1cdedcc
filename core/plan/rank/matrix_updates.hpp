#pragma once

#include <functional>
#include <vector>

#include "plan/rank/staged_calls.hpp"

namespace keel {

/// Updates the parameters whose optimizer takes whole matrices. Where ranks hold parts of them,
/// they work on different matrices at once: each collects one, updates it and hands the parts back.
/// `call_for` gives a parameter's update, without the gradient, which is input 0, or outputs.
void emit_matrix_updates(PlanBuilder& builder, ShardedJob const& sharded, Storage const& storage,
                         std::vector<ParameterRange const*> parts,
                         std::function<StagedCall(int parameter)> const& call_for);

}  // namespace keel
