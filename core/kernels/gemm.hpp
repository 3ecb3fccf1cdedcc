#pragma once

#include <keel/gemm.hpp>
#include <string>

namespace keel {

/// `bias`, if any, is a row in c's dtype that each row of the product starts from.
void gemm_with_bias(Launch const& launch, Gemm product, void const* bias,
                    std::span<std::byte> scratch);

/// The matrix that begins so many stored elements further on.
inline Matrix from_element(Matrix matrix, std::int64_t skipped) {
  if (matrix.encoding == Encoding::plain) {
    matrix.data = static_cast<std::byte*>(matrix.data) + skipped * size_of(matrix.dtype);
  } else {
    matrix.first += skipped;
  }
  return matrix;
}

/// A GPU's gemm_with_bias for an encoded `b`: it decodes a panel of columns into the start of the
/// scratch, multiplies by that, and goes on to the next.
void gemm_in_panels(Launch const& launch, Gemm const& product, void const* bias,
                    std::span<std::byte> scratch);

/// Whether gemm_by_tables can multiply this dtype. It may overwrite the launch's scratch.
bool has_gemm_by_tables(Launch const& launch, DType dtype);

/// A batch of products into fp32, in one launch. Each operand's `data` is a table in device memory
/// of its matrices' addresses, which are multiples of 16.
void gemm_by_tables(Launch const& launch, Gemm const& products, std::span<std::byte> scratch);

/// For the user: what multiplies matrices of this dtype.
std::string describe_products(DType dtype);

/// Makes a GPU's libraries take the memory that they keep for themselves. It needs a Runtime.
void start_vendor_libraries();

}  // namespace keel
