#include <doctest/doctest.h>

#include <cmath>
#include <random>

#include "../support/kernel_runner.hpp"
#include "../support/reference_optimizer.hpp"
#include "../support/temp_dir.hpp"
#include "run/plugins/plugin_loader.hpp"
#include "spec/yaml.hpp"

namespace keel::test {
namespace {

using Values = std::vector<double>;

Catalog const& catalog() {
  static Catalog const loaded = load_catalog({(build_dir() / "tests/libtrust_ratio.so").string()});
  return loaded;
}

Values random_floats(std::int64_t count, unsigned seed) {
  std::mt19937 engine(seed);
  std::normal_distribution<float> normal;
  Values values(count);
  for (double& value : values) value = normal(engine);
  return values;
}

double distance(Values const& a, Values const& b) {
  double squares = 0;
  for (std::size_t i = 0; i < a.size(); ++i) squares += (a[i] - b[i]) * (a[i] - b[i]);
  return std::sqrt(squares);
}

/// One parameter, stepped by a plugin's own kernels at half the rate of 0.02.
struct Stepper {
  static constexpr double lr = 0.01;
  static constexpr double weight_decay = 0.1;
  KernelRunner runner;
  OptimizerDef const& optimizer;
  ParameterInfo parameter;
  std::vector<TensorRef> outputs;

  Stepper(std::string const& name, std::string const& options, Shape const& shape,
          DType precision = DType::f32, bool sparse = false)
      : optimizer(catalog().optimizers.at(name)),
        parameter{"weight", shape, Role::matrix, shape[0], shape[1]} {
    auto const resolved = resolve(optimizer.options, parse_yaml(options, "options"), "optimizer");
    runner.attrs =
        resolved.with("lr_ratio", 0.5).with("weight_decay", weight_decay).with("sparse", sparse);
    runner.step.learning_rate = 2 * lr;
    outputs.push_back(runner.tensor(DType::f32, shape, random_floats(elements(shape), 0)));
    for (auto const& slot : optimizer.slots(parameter, resolved)) {
      outputs.push_back(runner.tensor(slot.dtype, shape));
    }
    if (precision != DType::f32) outputs.push_back(runner.tensor(precision, shape));
  }

  void step(Values const& stored, StepState const& state) {
    runner.set_state(state);
    auto const gradient = runner.tensor(DType::f32, parameter.shape, stored);
    auto const sums = runner.tensor(DType::f64, {optimizer.sums});
    auto const scratch = optimizer.scratch(parameter, elements(parameter.shape), {});
    if (optimizer.sums > 0) {
      runner.run(optimizer.measure, {gradient, outputs[0], outputs[1]}, {sums}, scratch);
    }
    runner.run(optimizer.update, {gradient, sums}, outputs, scratch);
  }

  Values weight() const { return runner.read(outputs[0]); }

  std::vector<Values> everything() const {
    std::vector<Values> all;
    for (auto const& output : outputs) all.push_back(runner.read(output));
    return all;
  }
};

struct Setting {
  std::string name;
  std::string options;
};

std::vector<Setting> const settings = {
    {"sgd", "{}"},
    {"momentum", "{}"},
    {"momentum", "{momentum: 0.7, nesterov: true}"},
    {"adam", "{}"},
    {"adam", "{betas: [0.5, 0.8], eps: 0.1}"},
    {"adamw", "{}"},
    {"adamw", "{betas: [0.5, 0.8], eps: 0.1}"},
    {"muon", "{}"},
    {"muon", "{momentum: 0.7, nesterov: false, ns_steps: 3, scale: original}"},
};

}  // namespace

TEST_SUITE("optimizers") {
  TEST_CASE("each optimizer follows its fp64 reference for 20 steps") {
    for (auto const& setting : settings) {
      // The last shape is large enough for threads.
      for (Shape const& shape : {Shape{7, 13}, Shape{13, 7}, Shape{2, 4201}}) {
        INFO(setting.name, " ", setting.options, " ", to_string(shape));
        Stepper stepper(setting.name, setting.options, shape);
        auto const start = stepper.weight();
        ReferenceOptimizer reference{setting.name, parse_yaml(setting.options, "options"), start,
                                     Stepper::weight_decay, shape[0]};
        for (int step = 1; step <= 20; ++step) {
          auto gradient = random_floats(elements(shape), step);
          stepper.step(gradient, {.updates = step, .unscale = 0.25, .clip = 0.5});
          for (double& value : gradient) value /= 8;
          reference.step(gradient, Stepper::lr);
        }
        CHECK(distance(stepper.weight(), reference.weight) <
              1e-4 * distance(reference.weight, start));
      }
    }
  }

  TEST_CASE("the 16-bit weight is the rounded master, and a skipped step changes nothing") {
    for (auto const& setting : settings) {
      for (auto const precision : {DType::bf16, DType::f16}) {
        INFO(setting.name, " ", setting.options, " ", to_string(precision));
        Stepper stepper(setting.name, setting.options, {5, 11}, precision);
        stepper.step(random_floats(55, 1), {.updates = 1});
        auto const rounded = stepper.runner.tensor(precision, {55}, stepper.weight());
        auto const before = stepper.everything();
        CHECK(before.back() == stepper.runner.read(rounded));

        stepper.step(Values(55, INFINITY), {.updates = 1, .skip = 1});
        CHECK(stepper.everything() == before);
      }
    }
  }

  TEST_CASE("lazy leaves alone only a sparse parameter's minus zeros") {
    for (bool const lazy : {false, true}) {
      for (bool const sparse : {false, true}) {
        INFO("lazy ", lazy, ", sparse ", sparse);
        Stepper stepper("adamw", lazy ? "{lazy: true}" : "{}", {3, 1}, DType::bf16, sparse);
        stepper.step({1, 1, 1}, {.updates = 1});
        auto const before = stepper.everything();
        stepper.step({-0.0, 0.0, 2}, {.updates = 2});
        auto const after = stepper.everything();
        for (int output = 0; output < 3; ++output) {
          CHECK((after[output][0] == before[output][0]) == (lazy && sparse));
          CHECK(after[output][1] != before[output][1]);
        }
      }
    }
  }

  TEST_CASE("a rule gets its sums, and its slots keep their dtype") {
    Stepper stepper("trust_ratio", "{}", {3, 3001});
    CHECK(stepper.outputs[1].type.dtype == DType::bf16);
    for (int step = 1; step <= 2; ++step) {
      auto const before = stepper.weight();
      stepper.step(random_floats(9003, step), {.updates = step, .unscale = 0.125});
      CHECK(distance(stepper.weight(), before) ==
            doctest::Approx(Stepper::lr * distance(before, Values(9003))).epsilon(1e-5));
    }
  }

  TEST_CASE("options that would make NaN are refused before any step") {
    for (auto const* options : {"{betas: [0.9]}", "{betas: [0.9, 1]}", "{eps: 0}"}) {
      CHECK_THROWS_AS(Stepper("adam", options, {2, 2}), InputError);
    }
  }
}

}  // namespace keel::test
