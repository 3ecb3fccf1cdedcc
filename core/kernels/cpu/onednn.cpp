#include <dnnl.h>

#include <stdexcept>
#include <string>

#include "kernels/cpu/matrix_element.hpp"
#include "kernels/vendor.hpp"

namespace keel::cpu {

void onednn_gemm(Gemm const& product) {
  for (Index item = 0; item < product.batch; ++item) {
    auto const first = [&](Matrix const& matrix) {
      return static_cast<float*>(element(matrix, item, 0, 0).data);
    };
    auto const status = dnnl_sgemm(
        product.a.transposed ? 'T' : 'N', product.b.transposed ? 'T' : 'N', product.m, product.n,
        product.k, product.alpha, first(product.a), product.a.stride, first(product.b),
        product.b.stride, product.accumulate ? 1 : 0, first(product.c), product.c.stride);
    if (status != dnnl_success) {
      throw std::runtime_error("oneDNN's GEMM failed with status " + std::to_string(status));
    }
  }
}

}  // namespace keel::cpu
