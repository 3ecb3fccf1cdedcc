#pragma once

#include "array.hpp"

// The ops of recurrent layers on padded rows, in fp64 and token by token.
namespace keel::test::recurrent {

void causal_conv(Value const& attrs, Arrays const& in, Arrays& out);
void delta_rule(Value const& attrs, Arrays const& in, Arrays& out);

}  // namespace keel::test::recurrent
