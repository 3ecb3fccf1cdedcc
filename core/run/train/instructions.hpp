#pragma once

#include <string>

#include "comm/world.hpp"
#include "spec/spec.hpp"

namespace keel {

/// Collective. What the ranks multiply with, which decides how they round. Throws an InputError if
/// they differ under train.same_bits.
std::string instructions_in_use(Spec const& spec, World const& world);

/// Collective. Warns if a checkpoint, whose job.json is `job`, was made with others.
void compare_instructions(Value const& job, Spec const& spec, World const& world);

}  // namespace keel
