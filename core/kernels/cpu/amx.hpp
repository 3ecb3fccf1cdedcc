#pragma once

#include "kernels/cpu/tiles.hpp"

/// Products on Intel's matrix registers. A build for another processor imitates them, slowly, so
/// that all that is around the instructions is tested everywhere.
namespace keel::cpu {

/// Rows of a product that fill the registers.
constexpr Index amx_rows = 32;

bool built_for_amx();

/// Asks the system for the registers. False if it, the processor or this build has none.
bool claim_amx();

/// As `multiply`, for operands in pairs. a must lie in plain rows, and `words` is its depth.
/// If `rounded` has data, the result goes there in bf16, and c's own rows may be left unfinished.
void multiply_on_amx(Index m, Index n, Index words, Left const& a, Right const& b, Result const& c,
                     Stored const& rounded = {});

}  // namespace keel::cpu
