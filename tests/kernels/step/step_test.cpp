#include "kernels/step/step.hpp"

#include <doctest/doctest.h>

#include <cmath>
#include <numeric>

#include "../../support/kernel_runner.hpp"
#include "plan/step_kernels.hpp"
#include "spec/catalog.hpp"

namespace keel::test {
namespace {

using Values = std::vector<double>;
namespace names = step_kernels;

Kernel kernel(char const* name) {
  Catalog catalog;
  add_step_kernels(catalog);
  return catalog.kernels.at(name);
}

Values counting(std::int64_t size) {
  Values values(size);
  std::iota(values.begin(), values.end(), 0);
  return values;
}

/// The state after a step with these totals, of which the seed assumed 8 items.
StepState decide(StepState const& before, Values const& totals, Value::Map attrs = {}) {
  KernelRunner runner;
  runner.attrs = Value::map(std::move(attrs)).with("items", 8);
  runner.set_state(before);
  runner.run(kernel(names::decide), {runner.tensor(DType::f64, {3}, totals)}, {});
  return runner.state();
}

}  // namespace

TEST_SUITE("step_kernels") {
  TEST_CASE("clear writes minus zero") {
    KernelRunner runner;
    for (auto const dtype : {DType::f32, DType::bf16, DType::f16, DType::f64}) {
      auto const y = runner.tensor(dtype, {37}, Values(37, 5));
      runner.run(kernel(names::clear), {}, {y});
      for (double const value : runner.read(y)) CHECK((value == 0 && std::signbit(value)));
    }
  }

  TEST_CASE("convert rounds to nearest even, and can add") {
    KernelRunner runner;
    auto const x = runner.tensor(DType::f32, {3}, {257, 259, -0.0});
    auto const narrow = runner.tensor(DType::bf16, {3});
    runner.run(kernel(names::convert), {x}, {narrow});
    CHECK(runner.read(narrow) == Values{256, 260, 0});

    auto sum = runner.tensor(DType::f32, {3}, {0.5, 1, -0.0});
    sum.accumulate = true;
    runner.run(kernel(names::convert), {narrow}, {sum});
    CHECK(runner.read(sum) == Values{256.5, 261, 0});
    CHECK(std::signbit(runner.read(sum)[2]));
  }

  TEST_CASE("add may write over an input") {
    KernelRunner runner;
    auto const a = runner.tensor(DType::f16, {3}, {1, 2, 3});
    runner.run(kernel(names::add), {a, runner.tensor(DType::f16, {3}, {10, 20, -3})}, {a});
    CHECK(runner.read(a) == Values{11, 22, 0});
  }

  TEST_CASE("copy_window copies just what two windows share") {
    struct Box {
      Shape offset;
      Shape shape;
    };
    std::vector<Box> const boxes = {{{0, 0, 0}, {3, 4, 1100}}, {{1, 0, 0}, {2, 4, 1100}},
                                    {{0, 1, 0}, {3, 2, 1100}}, {{0, 0, 7}, {3, 4, 5}},
                                    {{2, 3, 9}, {1, 1, 600}},  {{1, 2, 0}, {1, 0, 1100}}};
    auto const positions = [](Box const& box) {
      std::vector<Shape> all;
      for (std::int64_t i = 0; i < elements(box.shape); ++i) {
        all.push_back({box.offset[0] + i / box.shape[2] / box.shape[1],
                       box.offset[1] + i / box.shape[2] % box.shape[1],
                       box.offset[2] + i % box.shape[2]});
      }
      return all;
    };
    auto const label = [](Shape const& at) { return 1.0 + (at[0] * 4 + at[1]) * 1100 + at[2]; };
    KernelRunner runner;
    for (auto const& from : boxes) {
      Values labels;
      for (auto const& at : positions(from)) labels.push_back(label(at));
      auto x = runner.tensor(DType::i32, from.shape, labels);
      x.offset = from.offset;
      for (auto const& to : boxes) {
        auto y = runner.tensor(DType::i32, to.shape, Values(elements(to.shape), -1));
        y.offset = to.offset;
        runner.run(kernel(names::copy_box), {x}, {y});
        Values expected;
        for (auto const& at : positions(to)) {
          bool const shared = std::binary_search(labels.begin(), labels.end(), label(at));
          expected.push_back(shared ? label(at) : -1);
        }
        CHECK(runner.read(y) == expected);
      }
    }
  }

  TEST_CASE("log_sum survives large, empty and broken parts") {
    KernelRunner runner;
    auto const parts = runner.tensor(
        DType::f32, {2, 4}, {1000, -INFINITY, -INFINITY, NAN, 1000, 3, -INFINITY, -INFINITY});
    auto const y = runner.tensor(DType::f32, {4});
    runner.run(kernel(names::log_sum), {parts}, {y});
    auto const sums = runner.read(y);
    CHECK(sums[0] == doctest::Approx(1000 + std::log(2.0)).epsilon(1e-7));
    CHECK(sums[1] == 3);
    CHECK(sums[2] == -INFINITY);
    CHECK(std::isnan(sums[3]));
  }

  TEST_CASE("total and seed leave out ignored labels and padding examples") {
    KernelRunner runner;
    runner.step = {.first_example = 4, .examples = 7};
    runner.attrs = Value::map({{"items", 4}});
    runner.set_state({.loss_scale = 8});
    auto items = runner.tensor(DType::f32, {3, 2}, {1, NAN, 2, 4, NAN, NAN});
    items.offset[0] = 1;
    auto const labels = runner.tensor(DType::i32, {3, 2}, {0, -100, 5, 5, 5, 5});

    auto const totals = runner.tensor(DType::f64, {2}, {100, 10});
    runner.run(kernel(names::total), {items, labels}, {totals}, names::reduction_scratch_bytes);
    CHECK(runner.read(totals) == Values{107, 13});

    runner.run(kernel(names::seed), {labels}, {items});
    CHECK(runner.read(items) == Values{2, 0, 2, 2, 0, 0});
    runner.run(kernel(names::seed), {}, {items});
    CHECK(runner.read(items) == Values{2, 2, 2, 2, 0, 0});
  }

  TEST_CASE("squares counts every element once, in fp64") {
    KernelRunner runner;
    for (std::int64_t const n : {0, 1, 17, 4096, 4097, 100003}) {
      auto const sum = runner.tensor(DType::f64, {1}, {1});
      runner.run(kernel(names::squares), {runner.tensor(DType::f32, {n}, counting(n))}, {sum},
                 names::reduction_scratch_bytes);
      std::int64_t const expected = 1 + (n - 1) * n * (2 * n - 1) / 6;
      CHECK(runner.read(sum)[0] == static_cast<double>(expected));
    }
  }

  TEST_CASE("decide unscales by the real count, and clips") {
    auto const state = decide({.updates = 3, .loss_scale = 4}, {6, 4, 100}, {{"clip_norm", 1.0}});
    CHECK(state.loss == 1.5);
    CHECK(state.unscale == 0.5);
    CHECK(state.gradient_norm == 5);
    CHECK(state.clip == 0.2F);
    CHECK(state.skip == 0);
    CHECK(state.updates == 4);
    CHECK(decide({}, {6, 8, 0.25}, {{"clip_norm", 1.0}}).clip == 1);
    CHECK(decide({}, {6, 8, 1e6}).clip == 1);
  }

  TEST_CASE("decide skips a step that counts nothing, and keeps the scale") {
    auto const state = decide({.loss_scale = 4}, {0, 0, 0}, {{"dynamic_scale", true}});
    CHECK(state.skip == 1);
    CHECK(state.updates == 0);
    CHECK(state.loss == 0);
    CHECK(state.loss_scale == 4);
  }

  TEST_CASE("the loss scale halves on overflow, and doubles after 2000 finite steps") {
    Value::Map const dynamic = {{"dynamic_scale", true}};
    for (double const broken : {INFINITY, NAN}) {
      auto const state =
          decide({.steps_since_rescale = 7, .loss_scale = 4}, {1, 8, broken}, dynamic);
      CHECK(state.skip == 1);
      CHECK(state.loss_scale == 2);
      CHECK(state.steps_since_rescale == 0);
      CHECK(decide({}, {1, 8, broken}).loss_scale == 1);
    }
    auto const before = decide({.steps_since_rescale = 1998, .loss_scale = 4}, {1, 8, 1}, dynamic);
    CHECK(before.loss_scale == 4);
    auto const after = decide(before, {1, 8, 1}, dynamic);
    CHECK(after.loss_scale == 8);
    CHECK(after.unscale == 0.25);
  }
}

}  // namespace keel::test
