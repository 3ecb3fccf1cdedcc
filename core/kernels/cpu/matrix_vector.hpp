#pragma once

#include <keel/gemm.hpp>

namespace keel::cpu {

/// Whether it is one token times a weight. Such a product takes as long as reading the weight does,
/// so packing the weight first would more than double its time.
bool is_matrix_vector(Gemm const& product);

/// Takes what packed_gemm does, and needs no scratch.
void matrix_vector(Launch const& launch, Gemm const& product, void const* bias);

}  // namespace keel::cpu
