#include <keel/kernel.hpp>

#include "kernels/cuda/products.hpp"

namespace keel::cuda {
namespace {

template <class T>
KEEL_INLINE T& element(Matrix const& matrix, Index item, Index row, Index column) {
  auto const within =
      matrix.transposed ? column * matrix.stride + row : row * matrix.stride + column;
  return static_cast<T*>(matrix.data)[item * matrix.batch_stride + within];
}

template <class In, class Out>
void multiply(Launch const& launch, Gemm const& p) {
  for_each(
      launch, "portable_gemm", p.batch * p.m * p.n, KOKKOS_LAMBDA(Index index) {
        Index const item = index / (p.m * p.n);
        Index const row = index / p.n % p.m;
        Index const column = index % p.n;
        float sum = 0;
        for (Index k = 0; k < p.k; ++k) {
          sum += static_cast<float>(element<In>(p.a, item, row, k)) *
                 static_cast<float>(element<In>(p.b, item, k, column));
        }
        Out& result = element<Out>(p.c, item, row, column);
        result = p.alpha * sum + (p.accumulate ? static_cast<float>(result) : 0.0F);
      });
}

}  // namespace

void portable_gemm(Launch const& launch, Gemm const& product) {
  with_float_type(product.a.dtype, [&](auto input) {
    using In = decltype(input);
    if (product.c.dtype == DType::f32) return multiply<In, float>(launch, product);
    multiply<In, In>(launch, product);
  });
}

}  // namespace keel::cuda
