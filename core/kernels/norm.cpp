#include "kernels/families.hpp"
#include "kernels/loops.hpp"
#include "kernels/math.hpp"

namespace keel::kernels {
namespace {

/// What is added to rms_norm's weight to make its gain.
float gain_offset(Launch const& launch) { return launch.attrs["plus_one"] == true ? 1 : 0; }

template <class T>
void layer_norm(Launch const& launch) {
  auto const* input = data<T>(launch.inputs[0]);
  auto const* gain = data<T>(launch.inputs[1]);
  auto const* bias = launch.inputs.size() > 2 ? data<T>(launch.inputs[2]) : nullptr;
  auto* output = data<T>(launch.outputs[0]);
  auto* statistics = data<float>(launch.outputs[1]);
  Index const width = count(launch.inputs[1]);
  float const share = 1 / static_cast<float>(width);
  float const eps = number(launch, "eps");
  for_each_row(
      launch, "layer_norm", count(launch.inputs[0]) / width, width, KOKKOS_LAMBDA(Row const& row) {
        auto const* x = input + row.index * width;
        auto* y = output + row.index * width;
        float const mean = share * row.sum(width, [&](Index j) { return float{x[j]}; });
        float const squares =
            row.sum(width, [&](Index j) { return (x[j] - mean) * (x[j] - mean); });
        float const scale = 1 / sqrtf(share * squares + eps);
        if (bias == nullptr) {
          row.each(width, [&](Index j) { y[j] = (x[j] - mean) * scale * gain[j]; });
        } else {
          row.each(width, [&](Index j) { y[j] = (x[j] - mean) * scale * gain[j] + bias[j]; });
        }
        row.once([&] {
          statistics[2 * row.index] = scale;
          statistics[2 * row.index + 1] = mean;
        });
      });
}

template <class T>
void layer_norm_weight_gradient(Launch const& launch) {
  auto const* dy = data<T>(launch.inputs[0]);
  auto const* x = data<T>(launch.inputs[1]);
  auto const* statistics = data<float>(launch.inputs[2]);
  Index const width = count(launch.outputs[0]);
  sum_rows(
      launch, "layer_norm.weight_gradient", count(launch.inputs[0]) / width, launch.outputs[0],
      KOKKOS_LAMBDA(Index r, Index j) {
        return dy[r * width + j] * (x[r * width + j] - statistics[2 * r + 1]) * statistics[2 * r];
      });
}

template <class T>
void layer_norm_input_gradient(Launch const& launch) {
  auto const* incoming = data<T>(launch.inputs[0]);
  auto const* input = data<T>(launch.inputs[1]);
  auto const* gain = data<T>(launch.inputs[2]);
  auto const* statistics = data<float>(launch.inputs[3]);
  auto* dx = data<T>(launch.outputs[0]);
  bool const accumulate = launch.outputs[0].accumulate;
  Index const width = count(launch.inputs[2]);
  float const share = 1 / static_cast<float>(width);
  for_each_row(
      launch, "layer_norm.input_gradient", count(launch.inputs[0]) / width, width,
      KOKKOS_LAMBDA(Row const& row) {
        auto const* dy = incoming + row.index * width;
        auto const* x = input + row.index * width;
        float const scale = statistics[2 * row.index];
        float const mean = statistics[2 * row.index + 1];
        float const shift = share * row.sum(width, [&](Index j) { return dy[j] * gain[j]; });
        float const tilt = share * scale * scale *
                           row.sum(width, [&](Index j) { return dy[j] * gain[j] * (x[j] - mean); });
        write_row(row, dx + row.index * width, width, accumulate, [&](Index j) {
          return scale * (dy[j] * gain[j] - shift - (x[j] - mean) * tilt);
        });
      });
}

template <class T>
void rms_norm(Launch const& launch) {
  auto const* input = data<T>(launch.inputs[0]);
  auto const* gain = data<T>(launch.inputs[1]);
  auto* output = data<T>(launch.outputs[0]);
  auto* scales = data<float>(launch.outputs[1]);
  Index const width = count(launch.inputs[1]);
  float const share = 1 / static_cast<float>(width);
  float const eps = number(launch, "eps");
  float const offset = gain_offset(launch);
  for_each_row(
      launch, "rms_norm", count(launch.inputs[0]) / width, width, KOKKOS_LAMBDA(Row const& row) {
        auto const* x = input + row.index * width;
        auto* y = output + row.index * width;
        float const scale =
            1 / sqrtf(share * row.sum(width, [&](Index j) { return x[j] * x[j]; }) + eps);
        row.each(width, [&](Index j) { y[j] = x[j] * scale * math::nonzero(gain[j] + offset); });
        row.once([&] { scales[row.index] = scale; });
      });
}

/// What rms_norm's gradients are given.
template <class T>
struct RmsSaved {
  explicit RmsSaved(Launch const& launch)
      : dy(data<T>(launch.inputs[0])),
        weight(data<T>(launch.inputs[1])),
        saved(data<T>(launch.inputs[2])),
        scales(data<float>(launch.inputs[3])),
        width(count(launch.inputs[1])),
        offset(gain_offset(launch)) {}

  KEEL_INLINE float gain(Index j) const { return weight[j] + offset; }

  /// The input after scaling and before the gain.
  KEEL_INLINE float unit(Index r, Index j) const {
    float const value = saved[r * width + j];
    return has_fp32_range<T> ? value / math::nonzero(gain(j)) : value * scales[r];
  }

  KEEL_INLINE float output(Index r, Index j) const {
    return has_fp32_range<T> ? float{saved[r * width + j]} : unit(r, j) * gain(j);
  }

  T const* dy;
  T const* weight;
  T const* saved;  // the output, or in fp16 the input
  float const* scales;
  Index width;
  float offset;
};

template <class T>
void rms_norm_weight_gradient(Launch const& launch) {
  RmsSaved<T> const norm(launch);
  sum_rows(
      launch, "rms_norm.weight_gradient", count(launch.inputs[0]) / norm.width, launch.outputs[0],
      KOKKOS_LAMBDA(Index r, Index j) { return norm.dy[r * norm.width + j] * norm.unit(r, j); });
}

template <class T>
void rms_norm_input_gradient(Launch const& launch) {
  RmsSaved<T> const norm(launch);
  auto* dx = data<T>(launch.outputs[0]);
  bool const accumulate = launch.outputs[0].accumulate;
  Index const width = norm.width;
  float const share = 1 / static_cast<float>(width);
  for_each_row(
      launch, "rms_norm.input_gradient", count(launch.inputs[0]) / width, width,
      KOKKOS_LAMBDA(Row const& row) {
        Index const r = row.index;
        auto const* dy = norm.dy + r * width;
        float const scale = norm.scales[r];
        float const tilt =
            share * row.sum(width, [&](Index j) { return dy[j] * norm.output(r, j); });
        write_row(row, dx + r * width, width, accumulate,
                  [&](Index j) { return scale * (dy[j] * norm.gain(j) - norm.unit(r, j) * tilt); });
      });
}

}  // namespace

void add_norm_kernels(Registry& registry) {
  registry.add_kernel("layer_norm", KEEL_TYPED(layer_norm, inputs[0]));
  registry.add_kernel("layer_norm.weight_gradient",
                      KEEL_TYPED(layer_norm_weight_gradient, inputs[0]));
  registry.add_kernel("layer_norm.input_gradient",
                      KEEL_TYPED(layer_norm_input_gradient, inputs[0]));
  registry.add_kernel("rms_norm", KEEL_TYPED(rms_norm, inputs[0]));
  registry.add_kernel("rms_norm.weight_gradient", KEEL_TYPED(rms_norm_weight_gradient, inputs[0]));
  registry.add_kernel("rms_norm.input_gradient", KEEL_TYPED(rms_norm_input_gradient, inputs[0]));
}

}  // namespace keel::kernels
