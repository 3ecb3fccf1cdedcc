#include "kernels/dropout.hpp"
#include "kernels/epilogue.hpp"
#include "kernels/families.hpp"
#include "kernels/loops.hpp"
#include "kernels/math.hpp"

namespace keel::kernels {
namespace {

// `slope` takes what the op saves: its input x or its output y.

struct Relu {
  KEEL_INLINE static float value(float x) { return x < 0 ? 0.0F : x; }
  KEEL_INLINE static float slope(float y) { return y > 0 ? 1.0F : 0.0F; }
};

struct ReluSquared {
  KEEL_INLINE static float value(float x) { return x < 0 ? 0.0F : x * x; }
  KEEL_INLINE static float slope(float y) { return 2 * sqrtf(y); }
};

struct Gelu {
  KEEL_INLINE static float value(float x) { return x * math::normal(x).below; }
  KEEL_INLINE static float slope(float x) {
    auto const normal = math::normal(x);
    return normal.below + x * normal.density;
  }
};

/// x × sigmoid(x (linear + cubic x²)), which covers SiLU and the approximations of GELU.
template <class Terms>
struct Gated {
  KEEL_INLINE static float gate(float x) {
    if constexpr (Terms::cubic == 0) return math::sigmoid(x * Terms::linear);
    return math::sigmoid(x * (Terms::linear + Terms::cubic * x * x));
  }
  KEEL_INLINE static float value(float x) { return x * gate(x); }
  KEEL_INLINE static float slope(float x) {
    float const s = gate(x);
    return s + x * s * (1 - s) * (Terms::linear + 3 * Terms::cubic * x * x);
  }
};

struct SiluTerms {
  static constexpr float linear = 1, cubic = 0;
};
struct QuickGeluTerms {
  static constexpr float linear = 1.702F, cubic = 0;
};
struct GeluTanhTerms {
  static constexpr float linear = 1.59576912F, cubic = linear * 0.044715F;
};

struct Tanh {
  KEEL_INLINE static float value(float x) { return math::tanh(x); }
  KEEL_INLINE static float slope(float y) { return 1 - y * y; }
};

struct Sigmoid {
  KEEL_INLINE static float value(float x) { return math::sigmoid(x); }
  KEEL_INLINE static float slope(float y) { return y * (1 - y); }
};

template <class Function>
struct Activation {
  template <class T>
  static void forward(Launch const& launch) {
    for_each_element(
        launch, "activation", count(launch.outputs[0]),
        KOKKOS_LAMBDA(Index, T x, T & y) { y = Function::value(x); },
        data<T const>(launch.inputs[0]), data<T>(launch.outputs[0]));
  }

  template <class T>
  static void gradient(Launch const& launch) {
    for_each_element(
        launch, "activation.gradient", count(launch.outputs[0]),
        KOKKOS_LAMBDA(Index, T dy, T saved, T & dx) { dx = dy * Function::slope(saved); },
        data<T const>(launch.inputs[0]), data<T const>(launch.inputs[1]),
        data<T>(launch.outputs[0]));
  }

  static void add(Registry& registry, std::string const& name) {
    registry.add_kernel(name, KEEL_TYPED(forward, inputs[0]));
    registry.add_kernel(name + ".gradient", KEEL_TYPED(gradient, inputs[0]));
  }
};

template <class T>
void swiglu(Launch const& launch) {
  for_each_element(
      launch, "swiglu", count(launch.outputs[0]),
      KOKKOS_LAMBDA(Index, T gate, T up, T & y) {
        float const g = math::nonzero(gate);
        y = g * math::sigmoid(g) * up;
      },
      data<T const>(launch.inputs[0]), data<T const>(launch.inputs[1]), data<T>(launch.outputs[0]));
}

/// `saved` is the output, or in fp16 `up`.
template <class T>
void swiglu_gradient(Launch const& launch) {
  for_each_element(
      launch, "swiglu.gradient", count(launch.outputs[0]),
      KOKKOS_LAMBDA(Index, T dy, T gate, T saved, T & d_gate, T & d_up) {
        float const g = math::nonzero(gate);
        float const s = math::sigmoid(g);
        float const gated_up = has_fp32_range<T> ? saved / g : saved * s;
        d_gate = dy * gated_up * (1 + g * (1 - s));
        d_up = dy * g * s;
      },
      data<T const>(launch.inputs[0]), data<T const>(launch.inputs[1]),
      data<T const>(launch.inputs[2]), data<T>(launch.outputs[0]), data<T>(launch.outputs[1]));
}

/// A gate and its `up` within the limit, or NaN where they were.
struct ClampedPair {
  KEEL_INLINE ClampedPair(float any_gate, float any_up, float limit, float alpha)
      : gate(any_gate > limit ? limit : any_gate),
        up(any_up < -limit ? -limit : any_up),
        opening(math::sigmoid(alpha * gate)) {
    up = up > limit ? limit : up;
  }

  float gate, up, opening;
};

template <class T>
void clamped_swiglu(Launch const& launch) {
  auto const* x = data<T const>(launch.inputs[0]);
  float const limit = number(launch, "limit");
  float const alpha = number(launch, "alpha");
  auto* y = data<T>(launch.outputs[0]);
  for_each(
      launch, "clamped_swiglu", count(launch.outputs[0]), KOKKOS_LAMBDA(Index i) {
        ClampedPair const pair(x[2 * i], x[2 * i + 1], limit, alpha);
        y[i] = pair.gate * pair.opening * (pair.up + 1);
      });
}

template <class T>
void clamped_swiglu_gradient(Launch const& launch) {
  auto const* x = data<T const>(launch.inputs[1]);
  auto* dx = data<T>(launch.outputs[0]);
  float const limit = number(launch, "limit");
  float const alpha = number(launch, "alpha");
  auto const* incoming = data<T const>(launch.inputs[0]);
  for_each(
      launch, "clamped_swiglu.gradient", count(launch.inputs[0]), KOKKOS_LAMBDA(Index i) {
        float const dy = incoming[i];
        float const gate = x[2 * i];
        float const up = x[2 * i + 1];
        ClampedPair const pair(gate, up, limit, alpha);
        float const slope = pair.opening * (1 + alpha * pair.gate * (1 - pair.opening));
        dx[2 * i] = gate > limit ? 0.0F : dy * slope * (pair.up + 1);
        dx[2 * i + 1] = fabsf(up) > limit ? 0.0F : dy * pair.gate * pair.opening;
      });
}

template <class From, class To>
void scale_into(Launch const& launch, float factor) {
  for_each_element(
      launch, "scale", count(launch.outputs[0]),
      KOKKOS_LAMBDA(Index, From x, To & y) { y = x * factor; }, data<From const>(launch.inputs[0]),
      data<To>(launch.outputs[0]));
}

void scale_by(Launch const& launch, float factor) {
  with_float_type(launch.inputs[0].type.dtype, [&](auto from) {
    with_float_type(launch.outputs[0].type.dtype,
                    [&](auto to) { scale_into<decltype(from), decltype(to)>(launch, factor); });
  });
}

}  // namespace

void add_elementwise_kernels(Registry& registry) {
  Activation<Relu>::add(registry, "relu");
  Activation<ReluSquared>::add(registry, "relu2");
  Activation<Gelu>::add(registry, "gelu");
  Activation<Gated<GeluTanhTerms>>::add(registry, "gelu_tanh");
  Activation<Gated<QuickGeluTerms>>::add(registry, "quick_gelu");
  Activation<Gated<SiluTerms>>::add(registry, "silu");
  Activation<Tanh>::add(registry, "tanh");
  Activation<Sigmoid>::add(registry, "sigmoid");
  registry.add_kernel("swiglu", KEEL_TYPED(swiglu, inputs[0]));
  registry.add_kernel("swiglu.gradient", KEEL_TYPED(swiglu_gradient, inputs[0]));
  registry.add_kernel("clamped_swiglu", KEEL_TYPED(clamped_swiglu, inputs[0]));
  registry.add_kernel("clamped_swiglu.gradient", KEEL_TYPED(clamped_swiglu_gradient, inputs[0]));

  // These are their own gradients.
  for (std::string const suffix : {"", ".gradient"}) {
    registry.add_kernel("scale" + suffix,
                        [](Launch const& launch) { scale_by(launch, number(launch, "factor")); });
    registry.add_kernel("cast" + suffix, [](Launch const& launch) { scale_by(launch, 1); });
    registry.add_kernel("dropout" + suffix, [](Launch const& launch) {
      launch.step.training ? apply_dropout(launch) : scale_by(launch, 1);
    });
  }
}

}  // namespace keel::kernels

void keel::gelu_tanh_gradient(Launch const& launch) {
  using Gelu = kernels::Activation<kernels::Gated<kernels::GeluTanhTerms>>;
  with_float_type(launch.inputs[0].type.dtype,
                  [&](auto zero) { Gelu::gradient<decltype(zero)>(launch); });
}
