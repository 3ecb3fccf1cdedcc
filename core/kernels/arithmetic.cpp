#include <keel/elements.hpp>

#include "kernels/families.hpp"
#include "kernels/loops.hpp"
#include "kernels/math.hpp"

namespace keel::kernels {
namespace {

// `slope` takes what the op saves: its input x or its output y.

struct Exponential {
  explicit Exponential(Launch const& /*launch*/) {}
  KEEL_INLINE static float value(float x) { return expf(x); }
  KEEL_INLINE static float slope(float y) { return y; }
};

struct Logarithm {
  explicit Logarithm(Launch const& /*launch*/) {}
  KEEL_INLINE static float value(float x) { return logf(x); }
  KEEL_INLINE static float slope(float x) { return 1 / x; }
};

struct Squared {
  explicit Squared(Launch const& /*launch*/) {}
  KEEL_INLINE static float value(float x) { return x * x; }
  KEEL_INLINE static float slope(float x) { return 2 * x; }
};

struct Reciprocal {
  explicit Reciprocal(Launch const& /*launch*/) {}
  KEEL_INLINE static float value(float x) { return 1 / x; }
  KEEL_INLINE static float slope(float y) { return -y * y; }
};

struct SoftCap {
  explicit SoftCap(Launch const& launch) : cap(number(launch, "cap")), inverse(1 / cap) {}
  KEEL_INLINE float value(float x) const { return cap * math::tanh(x * inverse); }
  KEEL_INLINE float slope(float y) const { return 1 - (y * inverse) * (y * inverse); }

  float cap;
  float inverse;
};

struct LogSigmoid {
  explicit LogSigmoid(Launch const& /*launch*/) {}
  KEEL_INLINE static float value(float x) { return (x < 0 ? x : 0) - log1pf(expf(-fabsf(x))); }
  KEEL_INLINE static float slope(float x) { return 1 / (1 + expf(x)); }
};

struct Softplus {
  explicit Softplus(Launch const& /*launch*/) {}
  KEEL_INLINE static float value(float x) { return -LogSigmoid::value(-x); }
  KEEL_INLINE static float slope(float x) { return LogSigmoid::slope(-x); }
};

struct LogExpm1 {
  explicit LogExpm1(Launch const& /*launch*/) {}
  KEEL_INLINE static float rest(float x) { return math::nonzero(-expm1f(-x)); }
  KEEL_INLINE static float value(float x) { return x + logf(rest(x)); }
  KEEL_INLINE static float slope(float x) { return 1 / rest(x); }
};

struct IsPositive {
  explicit IsPositive(Launch const& /*launch*/) {}
  KEEL_INLINE static float value(float x) { return x > 0 ? 1.0F : 0.0F; }
};

struct Identity {
  explicit Identity(Launch const& /*launch*/) {}
  KEEL_INLINE static float value(float x) { return x; }
};

template <class Function>
struct Formula {
  template <class T>
  static void forward(Launch const& launch) {
    Function const function(launch);
    auto const* x = data<T>(launch.inputs[0]);
    auto* y = data<T>(launch.outputs[0]);
    for_each_element(
        launch, "formula", count(launch.outputs[0]),
        KOKKOS_LAMBDA(Index, T in, T & out) { out = function.value(in); }, x, y);
  }

  // A token that does not count passes on nothing, even where the slope is not finite.
  template <class T>
  static void gradient(Launch const& launch) {
    Function const function(launch);
    auto const* dy = data<T>(launch.inputs[0]);
    auto const* saved = data<T>(launch.inputs[1]);
    auto* dx = data<T>(launch.outputs[0]);
    for_each_element(
        launch, "formula.gradient", count(launch.outputs[0]),
        KOKKOS_LAMBDA(Index, T incoming, T at, T & out) {
          float const slope = function.slope(at);
          out = float{incoming} == 0 ? 0.0F : incoming * slope;
        },
        dy, saved, dx);
  }

  static void add_forward(Registry& registry, std::string const& name) {
    registry.add_kernel(name, KEEL_TYPED(forward, inputs[0]));
  }

  static void add(Registry& registry, std::string const& name) {
    add_forward(registry, name);
    registry.add_kernel(name + ".gradient", KEEL_TYPED(gradient, inputs[0]));
  }
};

}  // namespace

void add_arithmetic_kernels(Registry& registry) {
  Formula<Exponential>::add(registry, "exp");
  Formula<Logarithm>::add(registry, "log");
  Formula<Squared>::add(registry, "square");
  Formula<Reciprocal>::add(registry, "reciprocal");
  Formula<SoftCap>::add(registry, "soft_cap");
  Formula<LogSigmoid>::add(registry, "log_sigmoid");
  Formula<Softplus>::add(registry, "softplus");
  Formula<LogExpm1>::add(registry, "log_expm1");
  Formula<IsPositive>::add_forward(registry, "is_positive");
  Formula<Identity>::add_forward(registry, "stop_gradient");
}

}  // namespace keel::kernels
