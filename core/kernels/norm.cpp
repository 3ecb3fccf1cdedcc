#include "kernels/families.hpp"
#include "kernels/loops.hpp"
#include "kernels/math.hpp"

namespace keel::kernels {
namespace {

/// What is added to rms_norm's weight to make its gain.
float gain_offset(Launch const& launch) { return launch.attrs["plus_one"] == true ? 1 : 0; }

/// A norm's input, which the same kernel may first have to add up.
template <class T>
struct NormInput {
  /// Leaves the launch with the norm's own operands, but for the first.
  explicit NormInput(Launch& launch) : values(data<T>(launch.inputs[0])) {
    if (launch.outputs.size() == 2) return;
    addend = data<T>(launch.inputs[1]);
    sums = data<T>(launch.outputs[0]);
    launch.inputs = launch.inputs.subspan(1);
    launch.outputs = launch.outputs.subspan(1);
  }

  KEEL_INLINE T const* of(Row const& row, Index width) const {
    Index const at = row.index * width;
    if (sums == nullptr) return values + at;
    auto const add = [](Index, T a, T b, T& sum) { sum = float{a} + float{b}; };
    each_element(row, width, add, values + at, addend + at, sums + at);
    return sums + at;
  }

  T const* values;
  T const* addend = nullptr;
  T* sums = nullptr;
};

template <class T>
void layer_norm(Launch launch) {
  NormInput<T> const input(launch);
  auto const* gain = data<T>(launch.inputs[1]);
  auto const* bias = launch.inputs.size() > 2 ? data<T>(launch.inputs[2]) : nullptr;
  auto* output = data<T>(launch.outputs[0]);
  auto* statistics = data<float>(launch.outputs[1]);
  Index const width = count(launch.inputs[1]);
  float const share = 1 / static_cast<float>(width);
  float const eps = number(launch, "eps");
  for_each_row(
      launch, "layer_norm", count(launch.inputs[0]) / width, width, KOKKOS_LAMBDA(Row const& row) {
        auto const* x = input.of(row, width);
        auto* y = output + row.index * width;
        auto const itself = [](Index, T value) { return float{value}; };
        float const mean = share * sum_elements(row, width, itself, x);
        auto const square = [&](Index, T value) { return (value - mean) * (value - mean); };
        float const scale = 1 / sqrtf(share * sum_elements(row, width, square, x) + eps);
        if (bias == nullptr) {
          auto const write = [&](Index, T value, T g, T& out) { out = (value - mean) * scale * g; };
          each_element(row, width, write, x, gain, y);
        } else {
          auto const write = [&](Index, T value, T g, T b, T& out) {
            out = (value - mean) * scale * g + b;
          };
          each_element(row, width, write, x, gain, bias, y);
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
  Index const rows = count(launch.inputs[0]) / width;
  auto const of_gain = row_sum(
      launch, rows, launch.outputs[0],
      KOKKOS_LAMBDA(Index r, Index, T d, T value) {
        return d * (value - statistics[2 * r + 1]) * statistics[2 * r];
      },
      dy, x);
  if (launch.outputs.size() == 1) return run_sums(launch, "layer_norm.weight_gradient", of_gain);
  auto const of_bias = row_sum(
      launch, rows, launch.outputs[1], KOKKOS_LAMBDA(Index, Index, T d) { return float{d}; }, dy);
  run_sums(launch, "layer_norm.weight_gradient", of_gain, of_bias);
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
        auto const scaled = [](Index, T d, T g) { return d * g; };
        float const shift = share * sum_elements(row, width, scaled, dy, gain);
        auto const along = [&](Index, T d, T g, T value) { return d * g * (value - mean); };
        float const tilt = share * scale * scale * sum_elements(row, width, along, dy, gain, x);
        auto const slope = [&](Index, T d, T g, T value) {
          return scale * (d * g - shift - (value - mean) * tilt);
        };
        write_row(row, dx + row.index * width, width, accumulate, slope, dy, gain, x);
      });
}

template <class T>
void rms_norm(Launch launch) {
  NormInput<T> const input(launch);
  auto const* gain = data<T>(launch.inputs[1]);
  auto* output = data<T>(launch.outputs[0]);
  auto* scales = data<float>(launch.outputs[1]);
  Index const width = count(launch.inputs[1]);
  float const share = 1 / static_cast<float>(width);
  float const eps = number(launch, "eps");
  float const offset = gain_offset(launch);
  for_each_row(
      launch, "rms_norm", count(launch.inputs[0]) / width, width, KOKKOS_LAMBDA(Row const& row) {
        auto const* x = input.of(row, width);
        auto* y = output + row.index * width;
        auto const square = [](Index, T value) { return value * value; };
        float const scale = 1 / sqrtf(share * sum_elements(row, width, square, x) + eps);
        auto const write = [&](Index, T value, T g, T& out) {
          out = value * scale * math::nonzero(g + offset);
        };
        each_element(row, width, write, x, gain, y);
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

  KEEL_INLINE float gain(T own_weight) const { return own_weight + offset; }

  /// The input after scaling and before the gain, from an element of row `r` of `saved`.
  KEEL_INLINE float unit(Index r, float value, T own_weight) const {
    return has_fp32_range<T> ? value / math::nonzero(gain(own_weight)) : value * scales[r];
  }

  KEEL_INLINE float output(Index r, float value, T own_weight) const {
    return has_fp32_range<T> ? value : unit(r, value, own_weight) * gain(own_weight);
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
      KOKKOS_LAMBDA(Index r, Index j, T d, T value) {
        return d * norm.unit(r, value, norm.weight[j]);
      },
      norm.dy, norm.saved);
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
        auto const* saved = norm.saved + r * width;
        auto const along = [&](Index, T d, T value, T w) { return d * norm.output(r, value, w); };
        float const tilt = share * sum_elements(row, width, along, dy, saved, norm.weight);
        auto const slope = [&](Index, T d, T value, T w) {
          return scale * (d * norm.gain(w) - norm.unit(r, value, w) * tilt);
        };
        write_row(row, dx + r * width, width, accumulate, slope, dy, saved, norm.weight);
      });
}

}  // namespace

void add_norm_kernels(Registry& registry) {
  for (std::string const prefix : {"", "add.then."}) {
    registry.add_kernel(prefix + "layer_norm", KEEL_TYPED(layer_norm, inputs[0]));
    registry.add_kernel(prefix + "rms_norm", KEEL_TYPED(rms_norm, inputs[0]));
  }
  registry.add_kernel("layer_norm.weight_gradient",
                      KEEL_TYPED(layer_norm_weight_gradient, inputs[0]));
  registry.add_kernel("layer_norm.input_gradient",
                      KEEL_TYPED(layer_norm_input_gradient, inputs[0]));
  registry.add_kernel("rms_norm.weight_gradient", KEEL_TYPED(rms_norm_weight_gradient, inputs[0]));
  registry.add_kernel("rms_norm.input_gradient", KEEL_TYPED(rms_norm_input_gradient, inputs[0]));
}

}  // namespace keel::kernels
