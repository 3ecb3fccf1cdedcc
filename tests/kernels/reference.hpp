#pragma once

#include "array.hpp"

namespace keel::test {

/// A primitive op's outputs in fp64, from its definition, sharing no code with its kernel.
/// Statistics that only serve the backward pass are included. Throws if the op has no reference.
Arrays reference(std::string const& op, OpSite const& site, Arrays const& inputs);

}  // namespace keel::test
