#include "kernels/dropout.hpp"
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
    auto const* x = data<T>(launch.inputs[0]);
    auto* y = data<T>(launch.outputs[0]);
    for_each(
        launch, "activation", count(launch.outputs[0]),
        KOKKOS_LAMBDA(Index i) { y[i] = Function::value(x[i]); });
  }

  template <class T>
  static void gradient(Launch const& launch) {
    auto const* dy = data<T>(launch.inputs[0]);
    auto const* saved = data<T>(launch.inputs[1]);
    auto* dx = data<T>(launch.outputs[0]);
    for_each(
        launch, "activation.gradient", count(launch.outputs[0]),
        KOKKOS_LAMBDA(Index i) { dx[i] = dy[i] * Function::slope(saved[i]); });
  }

  static void add(Registry& registry, std::string const& name) {
    registry.add_kernel(name, KEEL_TYPED(forward, inputs[0]));
    registry.add_kernel(name + ".gradient", KEEL_TYPED(gradient, inputs[0]));
  }
};

template <class T>
void swiglu(Launch const& launch) {
  auto const* gate = data<T>(launch.inputs[0]);
  auto const* up = data<T>(launch.inputs[1]);
  auto* y = data<T>(launch.outputs[0]);
  for_each(
      launch, "swiglu", count(launch.outputs[0]), KOKKOS_LAMBDA(Index i) {
        float const g = math::nonzero(gate[i]);
        y[i] = g * math::sigmoid(g) * up[i];
      });
}

template <class T>
void swiglu_gradient(Launch const& launch) {
  auto const* dy = data<T>(launch.inputs[0]);
  auto const* gate = data<T>(launch.inputs[1]);
  auto const* saved = data<T>(launch.inputs[2]);  // the output, or in fp16 `up`
  auto* d_gate = data<T>(launch.outputs[0]);
  auto* d_up = data<T>(launch.outputs[1]);
  for_each(
      launch, "swiglu.gradient", count(launch.outputs[0]), KOKKOS_LAMBDA(Index i) {
        float const g = math::nonzero(gate[i]);
        float const s = math::sigmoid(g);
        float const incoming = dy[i];
        float const gated_up = has_fp32_range<T> ? saved[i] / g : saved[i] * s;
        d_gate[i] = incoming * gated_up * (1 + g * (1 - s));
        d_up[i] = incoming * g * s;
      });
}

template <class From, class To>
void scale_into(Launch const& launch, float factor) {
  auto const* x = data<From>(launch.inputs[0]);
  auto* y = data<To>(launch.outputs[0]);
  for_each(
      launch, "scale", count(launch.outputs[0]), KOKKOS_LAMBDA(Index i) { y[i] = x[i] * factor; });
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
