#include "kernels/families.hpp"
#include "kernels/loops.hpp"
#include "kernels/math.hpp"

namespace keel::kernels {
namespace {

template <class T>
void entropy(Launch const& launch) {
  auto const* logits = data<T>(launch.inputs[0]);
  auto* result = data<float>(launch.outputs[0]);
  Index const width = last_dim(launch.inputs[0]);
  Index const stride = line_stride(launch.inputs[0]);
  for_each_row(
      launch, "entropy", count(launch.outputs[0]), width, KOKKOS_LAMBDA(Row const& row) {
        auto const* x = logits + row.index * stride;
        float const most = row.max(width, [&](Index j) { return float{x[j]}; });
        float const total = row.sum(width, [&](Index j) { return math::exp_below(x[j] - most); });
        float const surprise = row.sum(width, [&](Index j) {
          float const weight = math::exp_below(x[j] - most);
          return weight == 0 ? 0.0F : weight * (most - x[j]);
        });
        row.once([&] { result[row.index] = logf(total) + surprise / total; });
      });
}

}  // namespace

void add_entropy_kernel(Registry& registry) {
  registry.add_kernel("entropy", KEEL_TYPED(entropy, inputs[0]));
}

}  // namespace keel::kernels
