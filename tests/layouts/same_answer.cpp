#include "same_answer.hpp"

#include <doctest/doctest.h>

#include <cmath>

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

}  // namespace

Pair check_same_answer(TrainerSetup const& setup, std::vector<std::string> const& layout, int ranks,
                       int steps) {
  std::string shown = std::to_string(ranks) + " ranks:";
  for (auto const& setting : setup.with(layout).overrides) shown += " '" + setting + "'";
  INFO(shown);
  auto const all = World::all();
  REQUIRE(ranks <= all.size());
  auto const world = all.split(all.rank() < ranks ? 0 : 1);
  if (all.rank() >= ranks) return {};
  auto parallel = train(setup.with(layout), world, steps);
  if (all.rank() > 0) return {};
  auto plain = train(setup.with({"parallel=null"}), World::self(), steps);

  auto const precision = plain.program.precision;
  auto const tolerance = precision == DType::f32 ? 1e-4 : 5e-2;
  for (int step = 0; step < steps; ++step) {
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
  return {std::move(plain), std::move(parallel)};
}

}  // namespace keel::test
