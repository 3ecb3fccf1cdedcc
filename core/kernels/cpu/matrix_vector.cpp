#include "kernels/cpu/matrix_vector.hpp"

#include <algorithm>
#include <keel/kernel.hpp>

#include "base/arithmetic.hpp"
#include "kernels/cpu/tiles.hpp"

namespace keel::cpu {
namespace {

/// Rows of the weight that are read side by side, so that several loads are always under way.
constexpr Index streams = 4;
constexpr Index lanes = 16;
/// Rows that a thread takes at a time.
constexpr Index band = 64;

template <class T>
__attribute__((noinline)) void dot_rows(T const* x, T const* const* rows, Index k, float* dots) {
  float sums[streams][lanes] = {};
  Index p = 0;
  for (; p + lanes <= k; p += lanes) {
#pragma GCC unroll 4
    for (Index i = 0; i < streams; ++i) {
#pragma omp simd
      for (Index lane = 0; lane < lanes; ++lane) sums[i][lane] += x[p + lane] * rows[i][p + lane];
    }
  }
  for (Index i = 0; i < streams; ++i) {
    float dot = 0;
    for (float const part : sums[i]) dot += part;
    for (Index rest = p; rest < k; ++rest) dot += x[rest] * rows[i][rest];
    dots[i] = dot;
  }
}

template <class T>
void multiply_band(Gemm const& product, void const* bias, Index first) {
  Index const count = std::min(band, product.n - first);
  auto const* weight = static_cast<T const*>(product.b.data) + first * product.b.stride;
  // Each stream is a quarter of the band, so that it runs on through memory from row to row.
  Index const each = ceil_div(count, streams);
  float dots[band];
  for (Index step = 0; step < each; ++step) {
    auto const row = [&](Index i) { return std::min(i * each + step, count - 1); };
    T const* rows[streams];
    float found[streams];
    for (Index i = 0; i < streams; ++i) rows[i] = weight + row(i) * product.b.stride;
    dot_rows(static_cast<T const*>(product.a.data), rows, product.k, found);
    for (Index i = 0; i < streams; ++i) dots[row(i)] = found[i];
  }

  float sums[band] = {};
  auto const part = [&](void const* data) {
    return Stored{const_cast<void*>(data), product.c.dtype, 0}.at(0, first);
  };
  void const* const start = product.accumulate ? product.c.data : bias;
  if (start != nullptr) load(part(start), 1, count, sums, 0);
  for (Index j = 0; j < count; ++j) sums[j] += product.alpha * dots[j];
  store(sums, 0, 1, count, part(product.c.data));
}

}  // namespace

bool is_matrix_vector(Gemm const& product) {
  return product.m == 1 && product.batch == 1 && !product.a.transposed && product.b.transposed &&
         product.b.encoding == Encoding::plain;
}

void matrix_vector(Launch const& launch, Gemm const& product, void const* bias) {
  with_float_type(product.a.dtype, [&](auto zero) {
    detail::run_on_host(
        host_space(launch), "matrix_vector", ceil_div(product.n, band), product.n * product.k,
        [&](Index task) { multiply_band<decltype(zero)>(product, bias, task * band); });
  });
}

}  // namespace keel::cpu
