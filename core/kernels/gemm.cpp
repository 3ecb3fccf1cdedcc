// Chooses who computes a matrix product.

#include "kernels/gemm.hpp"

#include <keel/elements.hpp>

#include "kernels/cuda/products.hpp"
#include "kernels/vendor.hpp"

namespace keel {
namespace {

/// Sets each row of c to `values`, or without them to zeros.
template <class T>
void fill_rows(Launch const& launch, Gemm const& product, void const* values) {
  auto const* source = static_cast<T const*>(values);
  for_each_row(
      launch, "gemm.fill", product.batch * product.m, product.n, KOKKOS_LAMBDA(Row const& row) {
        auto* line = static_cast<T*>(product.c.data) +
                     row.index / product.m * product.c.batch_stride +
                     row.index % product.m * product.c.stride;
        auto const clear = [](Index, T& out) { out = 0.0F; };
        if (source == nullptr) return each_element(row, product.n, clear, line);
        each_element(
            row, product.n, [](Index, T value, T& out) { out = float{value}; }, source, line);
      });
}

void fill(Launch const& launch, Gemm const& product, void const* values) {
  with_float_type(product.c.dtype,
                  [&](auto zero) { fill_rows<decltype(zero)>(launch, product, values); });
}

}  // namespace

void gemm_with_bias(Launch const& launch, Gemm product, void const* bias,
                    std::span<std::byte> scratch) {
  if (product.batch == 0 || product.m == 0 || product.n == 0) return;
  if (product.k == 0) {
    if (!product.accumulate) fill(launch, product, bias);
    return;
  }
#ifdef KOKKOS_ENABLE_CUDA
  if (product.b.encoding != Encoding::plain) return gemm_in_panels(launch, product, bias, scratch);
  if (bias != nullptr && cuda::gemm_with_bias(launch, product, bias, scratch)) return;
  if (bias != nullptr) {
    fill(launch, product, bias);
    product.accumulate = true;
  }
  cuda::gemm(launch, product, scratch);
#else
  cpu::packed_gemm(launch, product, bias, scratch);
#endif
}

#ifdef KOKKOS_ENABLE_CUDA

bool has_gemm_by_tables(Launch const& launch, DType dtype) {
  return cuda::trusts_tables(launch, dtype);
}

void gemm_by_tables(Launch const& launch, Gemm const& products, std::span<std::byte> scratch) {
  if (products.batch > 0) cuda::cublas_gemm_by_tables(products, scratch, launch.step.tf32);
}

bool gemm_with(Launch const& launch, Gemm const& product, Epilogue const& epilogue,
               std::span<std::byte> scratch) {
  return product.m > 0 && product.n > 0 && product.k > 0 && product.b.encoding == Encoding::plain &&
         cuda::gemm_with(launch, product, epilogue, scratch);
}

#else

bool gemm_with(Launch const& /*launch*/, Gemm const& /*product*/, Epilogue const& /*epilogue*/,
               std::span<std::byte> /*scratch*/) {
  return false;
}

bool has_gemm_by_tables(Launch const& /*launch*/, DType /*dtype*/) { return false; }

void gemm_by_tables(Launch const& /*launch*/, Gemm const& /*products*/,
                    std::span<std::byte> /*scratch*/) {
  throw std::logic_error("only a GPU multiplies by tables");
}

#endif

void start_vendor_libraries() {
#ifdef KOKKOS_ENABLE_CUDA
  cuda::start_libraries();
#endif
}

std::string describe_products([[maybe_unused]] DType dtype) {
#ifdef KOKKOS_ENABLE_CUDA
  return "cuBLAS";
#else
  return cpu::describe_products(dtype);
#endif
}

void gemm(Launch const& launch, Gemm const& product, std::span<std::byte> scratch) {
  gemm_with_bias(launch, product, nullptr, scratch);
}

}  // namespace keel
