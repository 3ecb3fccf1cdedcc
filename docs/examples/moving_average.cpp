// An op that mixes tokens: y[t] = decay * y[t - 1] + (1 - decay) * x[t], within each document. Its
// trait gives it packing, context ranks, and sampling that carries y from token to token.

#include <keel/kernel.hpp>
#include <keel/plugin.hpp>

namespace {

using keel::Index;

std::vector<keel::TensorType> infer(keel::OpSite const& site) {
  auto const& x = site.inputs[0];
  if (x.dtype == keel::DType::i32 || x.leading != 2)
    throw keel::InputError("it takes floats of shape [batch, seq, ...].");
  return {x};
}

std::vector<keel::Gradient> gradients(keel::OpSite const& site) {
  return with_places(site,
                     std::vector<keel::Gradient>{{.kernel = "moving_average.gradient", .of = {0}}});
}

std::vector<keel::MixerState> state(keel::OpSite const& site, std::int64_t /*length*/) {
  auto const& shape = site.inputs[0].shape;
  return {{"average", {keel::DType::f32, {shape.begin() + 2, shape.end()}}}};
}

/// The gradient is the same average, from each document's end back to its start.
template <class T>
void average(keel::Launch const& launch, bool backward, float* carried) {
  auto const decay = static_cast<float>(launch.attrs["decay"].number());
  auto const x = keel::rows_view<T>(launch.inputs[0]);
  auto const y = keel::rows_view<T>(launch.outputs[0]);
  keel::TokenPlaces const places(launch, launch.outputs[0]);
  Index const tokens = x.extent(0);
  keel::for_each(
      launch, "moving_average", x.extent(1), KOKKOS_LAMBDA(Index j) {
        float sum = carried == nullptr ? 0 : carried[j];
        for (Index i = 0; i < tokens; ++i) {
          Index const t = backward ? tokens - 1 - i : i;
          if ((backward ? places[t].after : places[t].before) == 0) sum = 0;
          sum = decay * sum + (1 - decay) * x(t, j);
          y(t, j) = sum;
        }
        if (carried != nullptr) carried[j] = sum;
      });
}

template <class T>
void forward(keel::Launch const& launch) {
  auto const kept = keel::find_operand(launch.attrs, launch.inputs.size(), "average");
  average<T>(launch, false, kept ? keel::data<float>(launch.inputs[*kept]) : nullptr);
}

template <class T>
void gradient(keel::Launch const& launch) {
  average<T>(launch, true, nullptr);
}

}  // namespace

KEEL_PLUGIN(registry) {
  registry.add(keel::OpDef{
      .name = "moving_average",
      .summary = "An exponential moving average over a document's tokens.",
      .options = {{.name = "decay",
                   .type = keel::OptionType::number,
                   .fallback = 0.5,
                   .help = "How much of the average remains after a token.",
                   .min = 0,
                   .max = 1}},
      .infer = infer,
      .gradients = gradients,
      .mixer = keel::Mixer{.state = state},
      .shares_starts = [](keel::OpSite const& /*site*/) { return true; },
  });
  registry.add_kernel("moving_average", KEEL_TYPED(forward, inputs[0]));
  registry.add_kernel("moving_average.gradient", KEEL_TYPED(gradient, inputs[0]));
}
