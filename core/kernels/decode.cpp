#include <keel/codes.hpp>

#include "kernels/gemm.hpp"
#include "kernels/loops.hpp"
#include "ops/scratch.hpp"

namespace keel::kernels {

/// The start of `from` as it is stored, into a dense [rows, columns].
template <class T>
void decode_panel(Launch const& launch, Matrix const& from, Index rows, Index columns,
                  void* panel) {
  auto* const to = static_cast<T*>(panel);
  for_each_row(
      launch, "gemm.decode", rows, columns, KOKKOS_LAMBDA(Row const& row) {
        Index const first = from.first + row.index * from.stride;
        row.each(columns, [&](Index j) {
          to[row.index * columns + j] = decoded(from.encoding, from.data, first + j);
        });
      });
}

}  // namespace keel::kernels

void keel::gemm_in_panels(Launch const& launch, Gemm const& product, void const* bias,
                          std::span<std::byte> scratch) {
  auto const& b = product.b;
  auto const rest = scratch.subspan(scratch::panel_bytes(b.dtype, product.n, product.k));
  auto const most = scratch::panel_columns(product.n, product.k);
  for (Index column = 0; column < product.n; column += most) {
    auto part = product;
    part.n = std::min(most, product.n - column);
    part.b = {scratch.data(), b.dtype, b.transposed ? part.k : part.n, b.transposed};
    part.c = from_element(product.c, column);
    with_float_type(b.dtype, [&](auto zero) {
      kernels::decode_panel<decltype(zero)>(
          launch, from_element(b, b.transposed ? column * b.stride : column),
          b.transposed ? part.n : part.k, part.b.stride, scratch.data());
    });
    auto const* const start = static_cast<std::byte const*>(bias);
    gemm_with_bias(launch, part, bias == nullptr ? start : start + column * size_of(part.c.dtype),
                   rest);
  }
}
