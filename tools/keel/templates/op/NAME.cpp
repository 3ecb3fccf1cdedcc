#include <keel/kernel.hpp>
#include <keel/plugin.hpp>

// y = cap * tanh(x / cap). `keel check` compares the gradient with finite differences.

namespace {

// T is float, keel::BFloat16 or keel::Float16. The arithmetic is in float.
template <class T>
void forward(keel::Launch const& launch) {
  auto const cap = static_cast<float>(launch.attrs["cap"].number());
  T const* x = keel::data<T>(launch.inputs[0]);
  T* y = keel::data<T>(launch.outputs[0]);
  keel::for_each(
      launch, "PLUGIN_NAME", keel::count(launch.inputs[0]),
      KOKKOS_LAMBDA(keel::Index i) { y[i] = cap * tanhf(x[i] / cap); });
}

// Its inputs are the output's gradient, then what the Gradient below saves.
template <class T>
void backward(keel::Launch const& launch) {
  auto const cap = static_cast<float>(launch.attrs["cap"].number());
  T const* dy = keel::data<T>(launch.inputs[0]);
  T const* x = keel::data<T>(launch.inputs[1]);
  T* dx = keel::data<T>(launch.outputs[0]);
  keel::for_each(
      launch, "PLUGIN_NAME.gradient", keel::count(launch.inputs[0]), KOKKOS_LAMBDA(keel::Index i) {
        float const t = tanhf(x[i] / cap);
        dx[i] = dy[i] * (1 - t * t);
      });
}

std::vector<keel::TensorType> infer(keel::OpSite const& site) {
  if (site.inputs[0].dtype == keel::DType::i32) throw keel::InputError("it takes floats.");
  return {site.inputs[0]};
}

// Each element stands alone, so any dimension may be split over ranks.
std::vector<keel::Split> splits(keel::OpSite const& site, int /*degree*/) {
  std::vector<keel::Split> ways;
  for (int dim = 0; dim < std::ssize(site.inputs[0].shape); ++dim) {
    ways.push_back({{keel::Placement::split(dim)}, {keel::Placement::split(dim)}});
  }
  return ways;
}

std::vector<keel::Gradient> gradients(keel::OpSite const& /*site*/) {
  return {{.kernel = "PLUGIN_NAME.gradient", .of = {0}, .saved_inputs = {0}}};
}

}  // namespace

KEEL_PLUGIN(registry) {
  registry.add(keel::OpDef{
      .name = "PLUGIN_NAME",
      .summary = "Squeezes values smoothly into (-cap, cap).",
      .options = {{.name = "cap",
                   .type = keel::OptionType::number,
                   .fallback = 30,
                   .help = "The bound.",
                   .min = 1e-6}},
      .infer = infer,
      .splits = splits,
      .gradients = gradients,
      .position_free = true,  // its kernels never ask where a token is, so rows can be packed
  });
  registry.add_kernel("PLUGIN_NAME", KEEL_TYPED(forward, inputs[0]));
  registry.add_kernel("PLUGIN_NAME.gradient", KEEL_TYPED(backward, inputs[0]));
}
