#include "ops/rotation.hpp"

#include <numbers>

#include "../support/refusal.hpp"
#include "spec/yaml.hpp"

using namespace keel;
using namespace keel::test;

namespace {

ops::Rotation rotation(std::string const& options, std::int64_t length = 16) {
  auto const attrs = resolve(ops::rotation_options(), parse_yaml(options, "case"), "rope");
  return ops::rotation_of(attrs, 8, length);
}

/// `radians` and `magnitude` are Transformers' inv_freq and attention_scaling.
void check_rotation(ops::Rotation const& actual, std::vector<double> const& radians,
                    double magnitude) {
  REQUIRE(actual.frequencies.size() == radians.size());
  for (std::size_t i = 0; i < radians.size(); ++i) {
    CHECK(2 * std::numbers::pi * actual.frequencies[i] ==
          doctest::Approx(radians[i]).epsilon(1e-6).scale(0));
  }
  CHECK(actual.magnitude == doctest::Approx(magnitude).epsilon(1e-6));
}

}  // namespace

TEST_SUITE("ops.rotation") {
  TEST_CASE("linear scaling slows every pair, and YaRN the slow ones") {
    check_rotation(rotation("{scaling: linear, scaling_factor: 4}"), {0.25, 0.025, 0.0025, 0.00025},
                   1);
    check_rotation(rotation("{scaling: yarn, scaling_factor: 4, original_length: 4096}"),
                   {1, 0.1, 0.00625, 0.00025}, 1.1386294);
  }

  TEST_CASE("dynamic scaling and LongRoPE follow the sequence length") {
    auto const* dynamic = "{scaling: dynamic, scaling_factor: 7, original_length: 16}";
    check_rotation(rotation(dynamic), {1, 0.1, 0.01, 0.001}, 1);
    check_rotation(rotation(dynamic, 32), {1, 0.05, 0.0025, 0.000125}, 1);
    auto const* longrope =
        "{scaling: longrope, share: 0.5, scaling_factor: 4, original_length: 16, "
        "short_factor: [1, 2], long_factor: [4, 8]}";
    check_rotation(rotation(longrope), {1, 0.005}, 1.2247449);
    check_rotation(rotation(longrope, 17), {0.25, 0.00125}, 1.2247449);
  }

  TEST_CASE("options that would have no effect, or do not fit, are refused") {
    check_refused([] { rotation("{beta_fast: 8}"); }, "belongs to the scaling yarn");
    check_refused([] { rotation("{scaling: longrope, short_factor: [1]}"); }, "needs 4 numbers");
    check_refused([] { rotation("{share: 0.4}"); }, "turn in pairs");
  }
}
