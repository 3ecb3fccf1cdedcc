#pragma once

#include <keel/gemm.hpp>
#include <string>

namespace keel {

/// `bias`, if any, is a row in c's dtype that each row of the product starts from.
void gemm_with_bias(Launch const& launch, Gemm product, void const* bias,
                    std::span<std::byte> scratch);

/// For the user: what multiplies matrices of this dtype.
std::string describe_products(DType dtype);

/// Makes a GPU's libraries take the memory that they keep for themselves. It needs a Runtime.
void start_vendor_libraries();

}  // namespace keel
