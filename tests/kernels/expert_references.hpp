#pragma once

#include "array.hpp"

// The ops of mixtures of experts, in fp64 and as plainly as they can be written.
namespace keel::test::experts {

void route(Value const& attrs, Arrays const& in, Arrays& out);
void group_merits(Value const& attrs, Arrays const& in, Arrays& out);
void keep_groups(Value const& attrs, Arrays const& in, Arrays& out);
void dispatch(Value const& attrs, Arrays const& in, Arrays& out);
void combine(Value const& attrs, Arrays const& in, Arrays& out);
void grouped_linear(Value const& attrs, Arrays const& in, Arrays& out);
void imbalance(Value const& attrs, Arrays const& in, Arrays& out);

}  // namespace keel::test::experts
