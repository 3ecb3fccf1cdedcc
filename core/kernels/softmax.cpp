#include "kernels/families.hpp"
#include "kernels/long_sum.hpp"
#include "kernels/loops.hpp"
#include "kernels/math.hpp"

namespace keel::kernels {
namespace {

/// The lines of a tensor along the op's axis.
struct Lines {
  Lines(Launch const& launch, TensorRef const& tensor) {
    auto const rank = std::ssize(tensor.type.shape);
    auto const axis = static_cast<std::size_t>((launch.attrs["axis"].integer() + rank) % rank);
    width = tensor.type.shape[axis];
    stride = extent(tensor, axis + 1, tensor.type.shape.size());
    count = extent(tensor, 0, axis) * stride;
  }

  KEEL_INLINE Index start(Index line) const {
    return line / stride * stride * width + line % stride;
  }

  /// Calls `work` with the stride, which the compiler knows where it is 1 and so can vectorise.
  template <class Work>
  KEEL_INLINE void with_stride(Work const& work) const {
    stride == 1 ? work(1) : work(stride);
  }

  Index count = 0;
  Index width = 0;
  Index stride = 0;
};

template <class T>
KEEL_INLINE float log_sum_of(Row const& row, T const* x, Index width, Index stride) {
  float const most = row.max(width, [&](Index j) { return float{x[j * stride]}; });
  float const shift = most == -INFINITY ? 0.0F : most;
  double const total =
      long_sum(row, width, [&](Index j) { return math::exp_below(x[j * stride] - shift); });
  return static_cast<float>(shift + log(total));
}

template <class T>
void logsumexp(Launch const& launch) {
  Lines const lines(launch, launch.inputs[0]);
  auto const* x = data<T>(launch.inputs[0]);
  auto* y = data<float>(launch.outputs[0]);
  for_each_row(
      launch, "logsumexp", lines.count, lines.width, KOKKOS_LAMBDA(Row const& row) {
        lines.with_stride([&](Index stride) {
          float const result = log_sum_of(row, x + lines.start(row.index), lines.width, stride);
          row.once([&] { y[row.index] = result; });
        });
      });
}

template <class T>
void logsumexp_gradient(Launch const& launch) {
  Lines const lines(launch, launch.inputs[1]);
  auto const* dy = data<float>(launch.inputs[0]);
  auto const* x = data<T>(launch.inputs[1]);
  auto const* y = data<float>(launch.inputs[2]);
  auto* dx = data<T>(launch.outputs[0]);
  for_each_row(
      launch, "logsumexp.gradient", lines.count, lines.width, KOKKOS_LAMBDA(Row const& row) {
        Index const start = lines.start(row.index);
        float const incoming = dy[row.index];
        float const log_sum = y[row.index];
        lines.with_stride([&](Index stride) {
          row.each(lines.width, [&](Index j) {
            dx[start + j * stride] = incoming * math::exp_below(x[start + j * stride] - log_sum);
          });
        });
      });
}

template <class T>
void softmax(Launch const& launch) {
  Lines const lines(launch, launch.inputs[0]);
  auto const* x = data<T>(launch.inputs[0]);
  auto* y = data<T>(launch.outputs[0]);
  for_each_row(
      launch, "softmax", lines.count, lines.width, KOKKOS_LAMBDA(Row const& row) {
        auto const* in = x + lines.start(row.index);
        auto* out = y + lines.start(row.index);
        lines.with_stride([&](Index stride) {
          float const most = row.max(lines.width, [&](Index j) { return float{in[j * stride]}; });
          auto const term = [&](Index j) { return math::exp_below(in[j * stride] - most); };
          auto const inverse = static_cast<float>(1 / long_sum(row, lines.width, term));
          row.each(lines.width, [&](Index j) { out[j * stride] = term(j) * inverse; });
        });
      });
}

template <class T>
void softmax_gradient(Launch const& launch) {
  Lines const lines(launch, launch.inputs[0]);
  auto const* dy = data<T>(launch.inputs[0]);
  auto const* y = data<T>(launch.inputs[1]);
  auto* dx = data<T>(launch.outputs[0]);
  for_each_row(
      launch, "softmax.gradient", lines.count, lines.width, KOKKOS_LAMBDA(Row const& row) {
        Index const start = lines.start(row.index);
        lines.with_stride([&](Index stride) {
          auto const mean = static_cast<float>(long_sum(row, lines.width, [&](Index j) {
            return dy[start + j * stride] * y[start + j * stride];
          }));
          row.each(lines.width, [&](Index j) {
            dx[start + j * stride] = y[start + j * stride] * (dy[start + j * stride] - mean);
          });
        });
      });
}

}  // namespace

void add_softmax_kernels(Registry& registry) {
  registry.add_kernel("softmax", KEEL_TYPED(softmax, inputs[0]));
  registry.add_kernel("softmax.gradient", KEEL_TYPED(softmax_gradient, inputs[0]));
  registry.add_kernel("logsumexp", KEEL_TYPED(logsumexp, inputs[0]));
  registry.add_kernel("logsumexp.gradient", KEEL_TYPED(logsumexp_gradient, outputs[0]));
}

}  // namespace keel::kernels
