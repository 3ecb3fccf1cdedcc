#pragma once

#include <keel/gemm.hpp>

namespace keel::cpu {

/// Whether it is a few tokens times a weight, as in sampling. Such a product reads each weight
/// once, so packing blocks of them first would take much of its time.
bool has_few_rows(Gemm const& product);

/// Takes what packed_gemm does. It sums over slabs of `deep`, and so gives the same bits.
void few_rows_gemm(Launch const& launch, Gemm const& product, void const* bias,
                   std::span<std::byte> scratch, std::int64_t deep);

}  // namespace keel::cpu
