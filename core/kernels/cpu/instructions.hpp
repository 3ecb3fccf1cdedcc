#pragma once

#include "kernels/cpu/tiles.hpp"

namespace keel::cpu {

/// For bf16 they are the fastest here, unless KEEL_BF16 names others. All of them sum in fp32.
Instructions instructions_for(DType dtype);

}  // namespace keel::cpu
