#include "kernels/cuda/fused_attention.hpp"
#include "kernels/cuda/products.hpp"
#include "kernels/vendor.hpp"

namespace keel::cuda {
namespace {

FusedAttention& fused_attention() {
  static FusedAttention instance(cudnn());
  return instance;
}

}  // namespace

void start_libraries() {
  start_cublas();
  cudnn();
}

bool attention_forward(Launch const& launch, Attention const& problem) {
  return fused_attention().run(launch, problem, false);
}

bool attention_backward(Launch const& launch, Attention const& problem) {
  return fused_attention().run(launch, problem, true);
}

}  // namespace keel::cuda
