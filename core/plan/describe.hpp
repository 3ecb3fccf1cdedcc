#pragma once

#include <string>

#include "plan/plan.hpp"

namespace keel {

struct Graph;
struct Job;

/// The weights that one token uses: of the experts', only its own.
std::int64_t active_parameter_count(Graph const& graph);

/// "8.00M parameters in fp32 on 4 ranks (data 2 × tensor 2)".
std::string describe(Job const& job);

std::string name_of(Collective::Kind kind);

/// "all_reduce of layers.0.mlp.down_proj", for messages.
std::string describe(Instruction const& instruction);

}  // namespace keel
