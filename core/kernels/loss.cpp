#include "kernels/families.hpp"
#include "kernels/log_sum.hpp"
#include "kernels/loops.hpp"
#include "kernels/math.hpp"

namespace keel::kernels {
namespace {

template <class T>
void softmax_terms(Launch const& launch) {
  auto const* logits = data<T>(launch.inputs[0]);
  auto const* labels = data<std::int32_t>(launch.inputs[1]);
  auto* terms = data<float>(launch.outputs[0]);
  Index const width = last_dim(launch.inputs[0]);
  Index const first_class = launch.inputs[0].offset.back();
  Index const stride = line_stride(launch.inputs[0]);
  for_each_long_row(
      launch, "softmax_terms", count(launch.inputs[1]), width, KOKKOS_LAMBDA(LongRow const& row) {
        auto const* x = logits + row.index * stride;
        auto const sum = sum_exponentials(row, x, width);
        Index const label = labels[row.index] - first_class;
        row.once([&] {
          terms[2 * row.index] = static_cast<float>(sum.shift + log(sum.total));
          terms[2 * row.index + 1] = label >= 0 && label < width ? float{x[label]} : -INFINITY;
        });
      });
}

template <class T>
void softmax_terms_gradient(Launch const& launch) {
  auto const* d_terms = data<float>(launch.inputs[0]);
  auto const* logits = data<T>(launch.inputs[1]);
  auto const* labels = data<std::int32_t>(launch.inputs[2]);
  auto const* terms = data<float>(launch.inputs[3]);
  auto* d_logits = data<T>(launch.outputs[0]);
  Index const width = last_dim(launch.inputs[1]);
  Index const first_class = launch.inputs[1].offset.back();
  Index const stride = line_stride(launch.inputs[1]);
  Index const gradient_stride = line_stride(launch.outputs[0]);
  for_each_long_row(
      launch, "softmax_terms.gradient", count(launch.inputs[2]), width,
      KOKKOS_LAMBDA(LongRow const& row) {
        auto* gradient = d_logits + row.index * gradient_stride;
        float const d_sum = d_terms[2 * row.index];
        float const d_label = d_terms[2 * row.index + 1];
        auto const clear = [](Index, T& dx) { dx = 0.0F; };
        if (d_sum == 0 && d_label == 0) return each_element(row, width, clear, gradient);
        float const log_sum = terms[2 * row.index];
        // Comparing in 32 bits keeps the loop at full vector width.
        auto const label = static_cast<std::int32_t>(labels[row.index] - first_class);
        auto const write = [&](Index j, T x, T& dx) {
          dx = d_sum * math::exp_below(x - log_sum) +
               (static_cast<std::int32_t>(j) == label ? d_label : 0.0F);
        };
        each_element(row, width, write, logits + row.index * stride, gradient);
      });
}

void cross_entropy(Launch const& launch) {
  auto const* terms = data<float>(launch.inputs[0]);
  auto const* labels = data<std::int32_t>(launch.inputs[1]);
  auto* loss = data<float>(launch.outputs[0]);
  for_each(
      launch, "cross_entropy", count(launch.outputs[0]), KOKKOS_LAMBDA(Index i) {
        loss[i] = labels[i] == ignored_label ? 0.0F : terms[2 * i] - terms[2 * i + 1];
      });
}

void cross_entropy_gradient(Launch const& launch) {
  auto const* d_loss = data<float>(launch.inputs[0]);
  auto const* labels = data<std::int32_t>(launch.inputs[1]);
  auto* d_terms = data<float>(launch.outputs[0]);
  for_each(
      launch, "cross_entropy.gradient", count(launch.inputs[0]), KOKKOS_LAMBDA(Index i) {
        float const counted = labels[i] == ignored_label ? 0.0F : d_loss[i];
        d_terms[2 * i] = counted;
        d_terms[2 * i + 1] = -counted;
      });
}

void mse(Launch const& launch) {
  auto const* a = data<float>(launch.inputs[0]);
  auto const* b = data<float>(launch.inputs[1]);
  auto* loss = data<float>(launch.outputs[0]);
  for_each_element(
      launch, "mse", count(launch.outputs[0]),
      KOKKOS_LAMBDA(Index, float x, float y, float& out) { out = (x - y) * (x - y); }, a, b, loss);
}

void mse_gradient(Launch const& launch) {
  auto const* d_loss = data<float>(launch.inputs[0]);
  auto const* own = data<float>(launch.inputs[1]);
  auto const* other = data<float>(launch.inputs[2]);
  auto* d_own = data<float>(launch.outputs[0]);
  for_each_element(
      launch, "mse.gradient", count(launch.outputs[0]),
      KOKKOS_LAMBDA(Index, float d, float x, float y, float& dx) { dx = 2 * d * (x - y); }, d_loss,
      own, other, d_own);
}

template <class T>
void correct(Launch const& launch) {
  auto const* logits = data<T>(launch.inputs[0]);
  auto const* labels = data<std::int32_t>(launch.inputs[1]);
  auto* result = data<float>(launch.outputs[0]);
  Index const width = last_dim(launch.inputs[0]);
  Index const stride = line_stride(launch.inputs[0]);
  for_each_row(
      launch, "correct", count(launch.outputs[0]), width, KOKKOS_LAMBDA(Row const& row) {
        auto const* x = logits + row.index * stride;
        Index const label = labels[row.index];
        float rivals = 1;
        if (label >= 0 && label < width) {
          float const own = x[label];
          auto const is_rival = [&](Index j, T other) {
            return (j < label ? other < own : other <= own) ? 0.0F : 1.0F;
          };
          rivals = sum_elements(row, width, is_rival, x);
        }
        row.once([&] { result[row.index] = rivals == 0 ? 1.0F : 0.0F; });
      });
}

}  // namespace

void add_loss_kernels(Registry& registry) {
  registry.add_kernel("softmax_terms", KEEL_TYPED(softmax_terms, inputs[0]));
  registry.add_kernel("softmax_terms.gradient", KEEL_TYPED(softmax_terms_gradient, outputs[0]));
  registry.add_kernel("cross_entropy", cross_entropy);
  registry.add_kernel("cross_entropy.gradient", cross_entropy_gradient);
  registry.add_kernel("mse", mse);
  registry.add_kernel("mse.gradient", mse_gradient);
  registry.add_kernel("correct", KEEL_TYPED(correct, inputs[0]));
}

}  // namespace keel::kernels
