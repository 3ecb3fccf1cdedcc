#pragma once

#include <keel/tensor.hpp>

/// Which instructions multiply bf16: the fastest here, unless KEEL_BF16 names others. The sums are
/// fp32 with all of them.
namespace keel::cpu {

/// Whether Keel's own tiles multiply this dtype two elements at a time, or widen it to fp32.
bool multiplies_pairs(DType dtype);

/// Whether oneDNN gets the large products of this dtype, for AMX.
bool multiplies_on_amx(DType dtype);

}  // namespace keel::cpu
