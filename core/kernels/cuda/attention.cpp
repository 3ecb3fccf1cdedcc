#include "kernels/cuda/fused_attention.hpp"
#include "kernels/vendor.hpp"
#include "ops/scratch.hpp"

namespace keel::cuda {
namespace {

FusedAttention& fused() {
  static FusedAttention instance(cudnn_attention, scratch::most_score_bytes);
  return instance;
}

}  // namespace

bool attention_forward(Launch const& launch, Attention const& problem) {
  return fused().run(launch, problem, false);
}

bool attention_backward(Launch const& launch, Attention const& problem) {
  return fused().run(launch, problem, true);
}

}  // namespace keel::cuda
