#pragma once

#include <cstddef>
#include <cstdint>
#include <keel/launch.hpp>
#include <span>

namespace keel {

/// A row-major matrix in device memory.
struct Matrix {
  void* data = nullptr;
  DType dtype = DType::f32;
  std::int64_t stride = 0;        // elements from one stored row to the next
  bool transposed = false;        // what is stored is the operand's transpose; never for `c`
  std::int64_t batch_stride = 0;  // elements from one matrix of a batch to the next
  /// For `b`, outside a batch: `data` holds blocks, and the matrix begins at this of their
  /// elements.
  Encoding encoding = Encoding::plain;
  std::int64_t first = 0;
};

/// c[m, n] = alpha · a[m, k] · b[k, n], summed in fp32. `a` and `b` have one float dtype; `c` has
/// that or fp32, and overlaps neither. Any size may be 0.
struct Gemm {
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
  Matrix a;
  Matrix b;
  Matrix c;
  float alpha = 1;
  bool accumulate = false;  // add to c
  std::int64_t batch = 1;
};

/// Enough scratch for any product that is no larger than this one.
std::int64_t gemm_scratch_bytes(std::int64_t m, std::int64_t n, std::int64_t k,
                                Target const& target);

/// What a product needs on top of that if `b`, [k, n], is of this type and may be encoded.
std::int64_t decoding_scratch_bytes(TensorType const& b, std::int64_t n, std::int64_t k,
                                    Target const& target);

/// Runs on the launch's execution space. Equal shapes and values give equal bits.
/// `scratch` is a part of Launch::scratch that begins on a multiple of 256 bytes.
void gemm(Launch const& launch, Gemm const& product, std::span<std::byte> scratch);

inline void gemm(Launch const& launch, Gemm const& product) {
  gemm(launch, product, launch.scratch);
}

}  // namespace keel
