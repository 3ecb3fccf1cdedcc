#pragma once

#include <cmath>
#include <keel/half.hpp>

// The C library's functions do not vectorise. These have no branches, are good to a few units in
// the last place, and pass NaN on, so that a step that diverges is noticed.
namespace keel::math {

/// For x below 88. Gives 0 below -87, so that no subnormal slows what follows.
KEEL_INLINE float exp_below(float x) {
  float const power = x * 1.44269504F;
#ifdef __CUDA_ARCH__
  float const result = exp2f(power);
#else
  // Adding 1.5 × 2^23 leaves the nearest integer in the low bits; the 127 is the exponent's bias.
  constexpr float rounder = 0x1.8p23F + 127;
  float const shifted = power + rounder;
  float const f = power - (shifted - rounder);
  float sum = 1.535336188e-4F;
  sum = sum * f + 1.339887440e-3F;
  sum = sum * f + 9.618437358e-3F;
  sum = sum * f + 5.550332471e-2F;
  sum = sum * f + 2.402264791e-1F;
  sum = sum * f + 6.931472029e-1F;
  float const result = (sum * f + 1) * float_from_bits(bits_of(shifted) << 23);
#endif
  return x < -87.0F ? 0.0F : result;
}

/// For any x; it stops growing at 87.
KEEL_INLINE float exp(float x) { return exp_below(x > 87.0F ? 87.0F : x); }

KEEL_INLINE float sigmoid(float x) { return 1 / (1 + exp(-x)); }

KEEL_INLINE float tanh(float x) {
  // Near 0 the closed form cancels, so the series takes over.
  float const s = x * x;
  float const series =
      x + x * s * (-1.0F / 3 + s * (2.0F / 15 + s * (-17.0F / 315 + s * (62.0F / 2835))));
  float const closed = 1 - 2 / (1 + exp(2 * x));
  return s < 0.09F ? series : closed;
}

struct Normal {
  float below;  // the chance of a value below x
  float density;
};

/// The standard normal distribution, by Abramowitz and Stegun's 26.2.17; within 1e-7.
KEEL_INLINE Normal normal(float x) {
  float const density = 0.39894228F * exp_below(-0.5F * x * x);
  float const t = 1 / (1 + 0.2316419F * fabsf(x));
  float const tail =
      density * t *
      (0.319381530F +
       t * (-0.356563782F + t * (1.781477937F + t * (-1.821255978F + t * 1.330274429F))));
  return {x < 0 ? tail : 1 - tail, density};
}

/// Moves a factor off zero by far less than any sum can show, so that backward may divide by it.
KEEL_INLINE float nonzero(float x) { return fabsf(x) < 0x1p-60F ? 0x1p-60F : x; }

}  // namespace keel::math
