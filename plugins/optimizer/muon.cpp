#include <algorithm>
#include <keel/gemm.hpp>
#include <keel/plugin.hpp>
#include <keel/update_rule.hpp>

#include "adam_rule.hpp"

// Not an anonymous namespace: nvcc wants the functions around device lambdas to have linkage.
namespace keel::optimizer::muon {

/// Where the temporaries lie in the scratch, after the partial sums.
struct Workspace {
  Index norm;
  Index x[2];
  Index gram;
  Index factor;
  Index gemm;

  Workspace(Index rows, Index columns) {
    Index const side = std::min(rows, columns);
    Index end = sum_scratch_bytes;
    auto const take = [&](Index floats) {
      return std::exchange(end, end + (floats * 4 + 255) / 256 * 256);
    };
    norm = take(2);
    x[0] = take(rows * columns);
    x[1] = take(rows * columns);
    gram = take(side * side);
    factor = take(side * side);
    gemm = end;
  }
};

template <class T>
T* in_scratch(Launch const& launch, Index offset) {
  return reinterpret_cast<T*>(launch.scratch.data() + offset);
}

struct Square {
  float const* x;

  KEEL_INLINE void operator()(Index i, double* terms) const {
    terms[0] = static_cast<double>(x[i]) * x[i];
  }
};

/// Advances the momentum, and puts the direction of the step into `x`.
void find_direction(Launch const& launch, float* x) {
  auto const* const stored = data<float>(launch.inputs[0]);
  auto* const velocity = data<float>(launch.outputs[1]);
  StepState const* const state = launch.state;
  auto const keep = static_cast<float>(launch.attrs["momentum"].number());
  bool const nesterov = launch.attrs["nesterov"].boolean();
  for_each(
      launch, "muon.direction", count(launch.inputs[0]), KOKKOS_LAMBDA(Index i) {
        float const gradient = true_gradient(stored[i], *state);
        float const advanced = keep * velocity[i] + gradient;
        if (state->skip == 0) velocity[i] = advanced;
        x[i] = nesterov ? gradient + keep * advanced : advanced;
      });
}

/// Divides by the Frobenius norm, so that no singular value is above 1.
void normalise(Launch const& launch, float* x, double* squares) {
  Index const size = count(launch.inputs[0]);
  for_each(
      launch, "muon.clear", 1, KOKKOS_LAMBDA(Index) { *squares = 0; });
  add_sums<1>(launch, "muon.norm", size, Square{x}, squares);
  for_each(
      launch, "muon.invert", 1,
      KOKKOS_LAMBDA(Index) { *squares = 1 / fmax(sqrt(*squares), 1e-7); });
  for_each(
      launch, "muon.normalise", size,
      KOKKOS_LAMBDA(Index i) { x[i] *= static_cast<float>(*squares); });
}

/// One Newton-Schulz step, y = (a + b·G + c·G²)·x with G = x·xᵀ, which pushes the singular values
/// towards 1. A tall matrix is multiplied from the right, so that G is the smaller square.
void orthogonalise(Launch const& launch, Workspace const& at, float* x, float* y) {
  constexpr float a = 3.4445F;
  constexpr float b = -4.7750F;
  constexpr float c = 2.0315F;
  Index const rows = launch.inputs[0].type.shape[0];
  Index const columns = launch.inputs[0].type.shape[1];
  Index const side = std::min(rows, columns);
  bool const tall = rows > columns;
  auto* const gram = in_scratch<float>(launch, at.gram);
  auto* const factor = in_scratch<float>(launch, at.factor);
  auto const scratch = launch.scratch.subspan(at.gemm);
  auto const square = [&](float* matrix) { return Matrix{matrix, DType::f32, side}; };
  auto const oblong = [&](float* matrix, bool transposed = false) {
    return Matrix{matrix, DType::f32, columns, transposed};
  };

  gemm(launch,
       {side, side, std::max(rows, columns), oblong(x, tall), oblong(x, !tall), square(gram)},
       scratch);
  gemm(launch, {side, side, side, square(gram), square(gram), square(factor), c}, scratch);
  for_each(
      launch, "muon.polynomial", side * side, KOKKOS_LAMBDA(Index i) { factor[i] += b * gram[i]; });
  for_each(
      launch, "muon.diagonal", side, KOKKOS_LAMBDA(Index i) { factor[i * side + i] += a; });
  gemm(launch,
       {rows, columns, side, tall ? oblong(x) : square(factor), tall ? square(factor) : oblong(x),
        oblong(y)},
       scratch);
}

/// `Rounded` is the type of the weight's 16-bit copy, or float if it has none.
template <class Rounded>
void descend(Launch const& launch, float const* direction) {
  auto const rows = static_cast<double>(launch.inputs[0].type.shape[0]);
  auto const columns = static_cast<double>(launch.inputs[0].type.shape[1]);
  double const scale = launch.attrs["scale"].text() == "original"
                           ? std::sqrt(std::max(1.0, rows / columns))
                           : 0.2 * std::sqrt(std::max(rows, columns));
  auto const step = rate_and_decay(launch);
  auto const rate = static_cast<float>(step.lr * scale);
  auto* const weight = data<float>(launch.outputs[0]);
  auto* const rounded = data<Rounded>(launch.outputs[launch.outputs.size() > 2 ? 2 : 0]);
  StepState const* const state = launch.state;
  for_each(
      launch, "muon.descend", count(launch.outputs[0]), KOKKOS_LAMBDA(Index i) {
        if (state->skip != 0) return;
        float const decayed = weight[i] - step.lr * step.weight_decay * weight[i];
        weight[i] = decayed - rate * direction[i];
        rounded[i] = weight[i];
      });
}

void update(Launch const& launch) {
  auto const& shape = launch.inputs[0].type.shape;
  Workspace const at(shape[0], shape[1]);
  auto* x = in_scratch<float>(launch, at.x[0]);
  auto* spare = in_scratch<float>(launch, at.x[1]);
  find_direction(launch, x);
  normalise(launch, x, in_scratch<double>(launch, at.norm));
  // The iteration is only approximate, and a 16-bit run rounds the weight further than TF32 does.
  Launch on_tensor_cores = launch;
  on_tensor_cores.step.tf32 = launch.step.tf32 || launch.step.precision != DType::f32;
  for (std::int64_t i = 0; i < launch.attrs["ns_steps"].integer(); ++i) {
    orthogonalise(on_tensor_cores, at, x, spare);
    std::swap(x, spare);
  }
  with_float_type(launch.outputs.back().type.dtype,
                  [&](auto type) { descend<decltype(type)>(launch, x); });
}

Options options() {
  Options all = {
      {.name = "momentum",
       .type = OptionType::number,
       .fallback = 0.95,
       .help = "How much of the velocity is left after a step.",
       .min = 0,
       .max = 1},
      {.name = "nesterov",
       .type = OptionType::boolean,
       .fallback = true,
       .help = "Look ahead along the velocity."},
      {.name = "ns_steps",
       .type = OptionType::integer,
       .fallback = 5,
       .help = "Newton-Schulz iterations.",
       .min = 1,
       .max = 100},
      {.name = "scale",
       .type = OptionType::text,
       .fallback = "match_rms_adamw",
       .help = "The step's size: 0.2·√max(rows, columns), so that AdamW's rate carries over; or "
               "the original √max(1, rows / columns).",
       .choices = {"match_rms_adamw", "original"}},
  };
  for (auto option : adam_options()) {
    option.help = "For the parameters left to AdamW. " + option.help;
    all.push_back(std::move(option));
  }
  return all;
}

OptimizerDef definition() {
  return {
      .name = "muon",
      .summary = "Orthogonalised momentum for matrices, and AdamW for the other parameters.",
      .options = options(),
      .slots = [](ParameterInfo const&, Value const&) { return std::vector<Slot>{{"velocity"}}; },
      .update = update,
      .whole_matrices =
          [](ParameterInfo const& parameter) {
            return parameter.role == Role::matrix && parameter.rows > 1 && parameter.columns > 1;
          },
      .fallback = "adamw",
      .scratch =
          [](ParameterInfo const& parameter, std::int64_t, Target const& target) {
            Index const side = std::min(parameter.rows, parameter.columns);
            Index const length = std::max(parameter.rows, parameter.columns);
            return Workspace(parameter.rows, parameter.columns).gemm +
                   std::max(gemm_scratch_bytes(side, side, length, target),
                            gemm_scratch_bytes(parameter.rows, parameter.columns, side, target));
          },
      .flops =
          [](ParameterInfo const& parameter, Value const& options) {
            auto const side = static_cast<double>(std::min(parameter.rows, parameter.columns));
            auto const length = static_cast<double>(std::max(parameter.rows, parameter.columns));
            return options["ns_steps"].number() * 2 * side * side * (2 * length + side);
          },
  };
}

}  // namespace keel::optimizer::muon

KEEL_PLUGIN(registry) { registry.add(keel::optimizer::muon::definition()); }
