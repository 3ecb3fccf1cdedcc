#pragma once

#include <string>

#include "plan/plan.hpp"

namespace keel {

std::string name_of(Collective::Kind kind);

/// "all_reduce of layers.0.mlp.down_proj", for messages.
std::string describe(Instruction const& instruction);

}  // namespace keel
