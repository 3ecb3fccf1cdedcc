#pragma once

#include <cstdint>
#include <cstring>

/// Marks a small function that kernels may call on the host and on the device.
#ifdef __CUDACC__
#define KEEL_INLINE __host__ __device__ __forceinline__
#else
#define KEEL_INLINE inline __attribute__((always_inline))
#endif

namespace keel {

KEEL_INLINE std::uint32_t bits_of(float value) {
  std::uint32_t bits = 0;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

KEEL_INLINE float float_from_bits(std::uint32_t bits) {
  float value = 0;
  memcpy(&value, &bits, sizeof value);
  return value;
}

// The 16-bit types are for storage: they convert to float for all arithmetic, and round to nearest
// even on the way back. The conversions have no branches, so that loops over them vectorise.

struct BFloat16 {
  std::uint16_t bits;

  BFloat16() = default;
  KEEL_INLINE BFloat16(float value) : bits(rounded(value)) {}
  KEEL_INLINE operator float() const { return float_from_bits(std::uint32_t{bits} << 16); }

  KEEL_INLINE static std::uint16_t rounded(float value) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
    std::uint16_t narrow = 0;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(narrow) : "f"(value));
    return narrow;
#else
    std::uint32_t const wide = bits_of(value);
    std::uint32_t const nearest = wide + 0x7fffU + ((wide >> 16) & 1U);
    bool const is_nan = static_cast<std::int32_t>(wide & 0x7fffffffU) > 0x7f800000;
    return static_cast<std::uint16_t>((is_nan ? wide | 0x400000U : nearest) >> 16);
#endif
  }
};

struct Float16 {
  std::uint16_t bits;

  Float16() = default;
  KEEL_INLINE Float16(float value) : bits(rounded(value)) {}

  KEEL_INLINE operator float() const {
#ifdef __CUDA_ARCH__
    float wide = 0;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(bits));
    return wide;
#else
    std::int32_t const size = (bits & 0x7fff) << 13;
    std::uint32_t const normal = size + (size >= 0x0f800000 ? 0x70000000 : 0x38000000);
    std::uint32_t const subnormal = bits_of(float_from_bits(size + 0x38800000) - 0x1p-14F);
    return float_from_bits((size < 0x00800000 ? subnormal : normal) | ((bits & 0x8000U) << 16));
#endif
  }

  KEEL_INLINE static std::uint16_t rounded(float value) {
#ifdef __CUDA_ARCH__
    std::uint16_t narrow = 0;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(narrow) : "f"(value));
    return narrow;
#else
    std::uint32_t const wide = bits_of(value);
    auto const size = static_cast<std::int32_t>(wide & 0x7fffffffU);
    std::uint32_t const normal = (size + 0xc8000fffU + ((size >> 13) & 1U)) >> 13;
    // Floats next to one half are as far apart as fp16's subnormals, so the sum does the rounding.
    std::uint32_t const subnormal = bits_of(float_from_bits(size) + 0.5F) - 0x3f000000U;
    std::uint32_t const huge = size > 0x7f800000 ? 0x7e00U : 0x7c00U;
    std::uint32_t const finite = size < 0x38800000 ? subnormal : normal;
    return static_cast<std::uint16_t>((size >= 0x47800000 ? huge : finite) |
                                      ((wide >> 16) & 0x8000U));
#endif
  }
};

}  // namespace keel
