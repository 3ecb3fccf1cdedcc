#include "same_answer.hpp"

#include <doctest/doctest.h>

#include <cmath>
#include <keel/random.hpp>

#include "run/check/shared_routing.hpp"

namespace keel::test {
namespace {

/// An update is seen only through the fp32 weight that it is rounded into. Where the true gradient
/// is zero, as for a key bias, that last bit is all that there is to see, so it is no difference.
Tensors without_last_bit(Tensors weights, Tensors const& reference) {
  for (auto& [name, values] : weights) {
    auto const& others = reference.at(name);
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (std::nextafter(values[i], others.at(i)) == others[i]) values[i] = others[i];
    }
  }
  return weights;
}

double tolerance_of(Outcome const& outcome) {
  return outcome.program.precision == DType::f32 ? 1e-4 : 5e-2;
}

void compare(Outcome const& parallel, Outcome const& plain) {
  auto const precision = plain.program.precision;
  auto const tolerance = tolerance_of(plain);
  for (std::size_t step = 0; step < plain.states.size(); ++step) {
    CHECK(parallel.states[step].skip == 0);
    CHECK(parallel.states[step].counted == plain.states[step].counted);
    CHECK(parallel.losses[step] == doctest::Approx(plain.losses[step]).epsilon(tolerance).scale(0));
    CHECK(parallel.states[step].gradient_norm ==
          doctest::Approx(plain.states[step].gradient_norm).epsilon(tolerance).scale(0));
  }
  CHECK(bit_equal(parallel.first_weights, plain.first_weights));
  CHECK(matches(parallel.gradients, plain.gradients, precision));
  CHECK(
      matches(difference(without_last_bit(parallel.weights, plain.weights), parallel.first_weights),
              difference(plain.weights, plain.first_weights), precision));
  if (!plain.input_gradients.empty())
    CHECK(matches(parallel.input_gradients, plain.input_gradients, precision));
}

}  // namespace

std::string shown(TrainerSetup const& setup, Layout const& layout) {
  std::string text = std::to_string(layout.ranks) + " ranks:";
  for (auto const& setting : setup.with(layout.overrides).overrides) text += " '" + setting + "'";
  return text;
}

Tensors small_queries(int layers, int hidden, int seed) {
  Tensors weights;
  for (int layer = 0; layer < layers; ++layer) {
    auto const name = "encoder.layer." + std::to_string(layer) + ".attention.self.query.weight";
    RandomStream const stream(seed, 0, name_key(name));
    for (int i = 0; i < hidden * hidden; ++i) {
      weights[name].push_back(stream.normal(i) * 0.15F / std::sqrt(static_cast<float>(hidden)));
    }
  }
  return weights;
}

Pair check_same_answer(TrainerSetup const& setup, std::vector<std::string> const& layout, int ranks,
                       int steps) {
  INFO(shown(setup, {layout, ranks}));
  auto const all = World::all();
  REQUIRE(ranks <= all.size());
  auto const world = all.split(all.rank() < ranks ? 0 : 1);
  if (all.rank() >= ranks) return {};
  SharedRouting routing;
  auto routed = setup;
  routed.extend = [&](Registry& registry) {
    if (setup.extend) setup.extend(registry);
    routing.install(dynamic_cast<Catalog&>(registry));
  };
  auto parallel = train(routed.with(layout), world, steps);
  routing.follow(world, tolerance_of(parallel));
  if (all.rank() > 0) return {};
  auto plain = train(routed.with(one_plain_rank), World::self(), steps);
  CHECK(routing.fault() == "");

  compare(parallel, plain);
  return {std::move(plain), std::move(parallel)};
}

}  // namespace keel::test
