// An op with a parameter: y = weight * tanh(alpha * x), with one weight for each feature. It is a
// stand-in for a norm, after Zhu et al. (2025), but with a fixed alpha and no bias.

#include <keel/kernel.hpp>
#include <keel/plugin.hpp>

namespace {

using keel::Index;

std::vector<keel::TensorId> build(keel::NodeBuilder& node) {
  auto const x = node.inputs()[0];
  auto const type = node.type(x);
  if (type.dtype != node.precision() || std::ssize(type.shape) != type.leading + 1) {
    throw keel::InputError("it takes floats with one dimension of features, but got " +
                           to_string(type.dtype) + " " + keel::to_string(type.shape) + ".");
  }
  auto const weight = node.parameter({.name = "weight",
                                      .shape = {type.shape.back()},
                                      .role = keel::Role::norm,
                                      .init = {keel::Init::Kind::constant, 1}});
  return node.emit("dynamic_tanh", {x, weight}, node.attrs());
}

std::vector<keel::Gradient> gradients(keel::OpSite const& /*site*/) {
  return {{.kernel = "dynamic_tanh.input_gradient", .of = {0}, .saved_inputs = {0, 1}},
          {.kernel = "dynamic_tanh.weight_gradient", .of = {1}, .saved_inputs = {0}, .fp32 = true}};
}

float alpha_of(keel::Launch const& launch) {
  return static_cast<float>(launch.attrs["alpha"].number());
}

template <class T>
void forward(keel::Launch const& launch) {
  float const alpha = alpha_of(launch);
  auto const x = keel::rows_view<T>(launch.inputs[0]);
  T const* weight = keel::data<T>(launch.inputs[1]);
  auto const y = keel::rows_view<T>(launch.outputs[0]);
  Index const width = x.extent(1);
  keel::for_each_row(
      launch, "dynamic_tanh", x.extent(0), width, KOKKOS_LAMBDA(keel::Row const& row) {
        Index const i = row.index;
        row.each(width, [&](Index j) { y(i, j) = weight[j] * tanhf(alpha * x(i, j)); });
      });
}

template <class T>
void input_gradient(keel::Launch const& launch) {
  float const alpha = alpha_of(launch);
  auto const dy = keel::rows_view<T>(launch.inputs[0]);
  auto const x = keel::rows_view<T>(launch.inputs[1]);
  T const* weight = keel::data<T>(launch.inputs[2]);
  auto const dx = keel::rows_view<T>(launch.outputs[0]);
  Index const width = x.extent(1);
  keel::for_each_row(
      launch, "dynamic_tanh.input_gradient", x.extent(0), width,
      KOKKOS_LAMBDA(keel::Row const& row) {
        Index const i = row.index;
        row.each(width, [&](Index j) {
          float const t = tanhf(alpha * x(i, j));
          dx(i, j) = dy(i, j) * weight[j] * alpha * (1 - t * t);
        });
      });
}

template <class T>
void weight_gradient(keel::Launch const& launch) {
  float const alpha = alpha_of(launch);
  auto const dy = keel::rows_view<T>(launch.inputs[0]);
  auto const x = keel::rows_view<T>(launch.inputs[1]);
  float* gradient = keel::data<float>(launch.outputs[0]);
  Index const rows = x.extent(0);
  // One worker adds up each feature, so the order, and with it the bits, never vary.
  keel::for_each(
      launch, "dynamic_tanh.weight_gradient", x.extent(1), KOKKOS_LAMBDA(Index j) {
        float sum = 0;
        for (Index i = 0; i < rows; ++i) sum += dy(i, j) * tanhf(alpha * x(i, j));
        gradient[j] = sum;
      });
}

}  // namespace

KEEL_PLUGIN(registry) {
  registry.add(keel::OpDef{
      .name = "dynamic_tanh",
      .summary = "weight * tanh(alpha * x), in place of a norm.",
      .options = {{.name = "alpha",
                   .type = keel::OptionType::number,
                   .fallback = 0.5,
                   .help = "Scales the input."}},
      .build = build,
      .infer = [](keel::OpSite const& site) { return std::vector{site.inputs[0]}; },
      .gradients = gradients,
  });
  registry.add_kernel("dynamic_tanh", KEEL_TYPED(forward, inputs[0]));
  registry.add_kernel("dynamic_tanh.input_gradient", KEEL_TYPED(input_gradient, inputs[0]));
  registry.add_kernel("dynamic_tanh.weight_gradient", KEEL_TYPED(weight_gradient, inputs[0]));
}
