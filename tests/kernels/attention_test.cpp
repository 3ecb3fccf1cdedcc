#include "kernels/attention.hpp"

#include <doctest/doctest.h>

#include "device/runtime.hpp"
#include "harness.hpp"

using namespace keel;
using namespace keel::test;

TEST_SUITE("kernels.attention") {
  TEST_CASE("the portable kernels agree with this back end's") {
    auto const q = floats({2, 53, 4, 8}, 2);
    auto const kv = floats({2, 53, 2, 8}, 2);
    auto const long_kv = floats({1, 397, 1, 33}, 2);
    std::vector<OpCase> const cases = {
        {"attention",
         "{causal: true, dropout: 0.2}",
         {q, kv, kv, ints({2, 53}, {0, 0, 1, 1, 1, 0, 1})}},
        {"attention", "{causal: true}", {floats({1, 397, 3, 33}, 2), long_kv, long_kv}},
        {"attention", "{causal: true, window: 70}", {floats({1, 397, 3, 33}, 2), long_kv, long_kv}},
        {"attention", "{window: 101, dropout: 0.1}", {long_kv, long_kv, long_kv}},
        {"attention", "{dropout: 0.1}", {floats({1, 50, 2, 33}, 2), long_kv, long_kv}},
        {"attention",
         "{causal: true}",
         {floats({1, 397, 2, 33}, 2), long_kv, floats({1, 397, 1, 9}, 2)}},
        {"attention", "{causal: true, scale: -0.3}", {q, kv, kv}},
        {"attention", "{causal: true, scale: 0}", {q, kv, kv}},
        {"attention", "{}", {floats({1, 7, 3, 2, 130}, 2)}}};
    for (auto const precision : {DType::f32, DType::bf16}) {
      for (auto const& one : cases) {
        INFO(one.options, " in ", to_string(precision));
        auto const node = build(one, precision)[0];
        auto forward = forward_call(node);
        auto const outputs = run(forward);
        forward.kernel = [](Launch const& launch) {
          portable::attention_forward(launch, attention_of(launch));
        };
        auto const portable_outputs = run(forward);
        for (int const i : {0, 1})
          check_close(portable_outputs[i], outputs[i], tolerance(precision));

        auto back = gradient_call(node, node.op->gradients(node.site)[0], outputs,
                                  {random_array(outputs[0].type, 9)});
        auto const gradients = run(back);
        back.kernel = [](Launch const& launch) {
          portable::attention_backward(launch, attention_gradient_of(launch));
        };
        auto const portable_gradients = run(back);
        for (std::size_t i = 0; i < gradients.size(); ++i)
          check_close(portable_gradients[i], gradients[i], tolerance(precision));
      }
    }
  }

  TEST_CASE("the bits do not depend on how threads share the work") {
    auto const q = floats({1, 230, 3, 16}, 2);
    auto const kv = floats({1, 230, 1, 16}, 2);
    for (auto const& one : {OpCase{"attention", "{causal: true}", {q, kv, kv}},
                            OpCase{"linear", "{features: 301}", {q}}}) {
      auto const node = build(one, DType::f32)[0];
      auto call = forward_call(node);
      auto const shared = run(call)[0];
      // With scratch for one thread, only one works.
      call.scratch_bytes = node.op->scratch(node.site, {this_target().kind, 1});
      CHECK(same_bits(run(call)[0], shared));
    }
  }

  TEST_CASE("one head's gradients have the same bits when threads share them") {
    auto const x = floats({1, 431, 1, 16}, 2);
    for (auto const& [options, precision] : {std::pair{"{causal: true, dropout: 0.1}", DType::f32},
                                             {"{window: 75}", DType::f32},
                                             {"{causal: true, window: 75}", DType::bf16}}) {
      auto const node = build({"attention", options, {x, x, x}}, precision)[0];
      auto const gradient = node.op->gradients(node.site)[0];
      auto call = gradient_call(node, gradient, run(forward_call(node)), {random_array(x.type, 9)});
      auto const shared = run(call);
      call.scratch_bytes = gradient.scratch(node.site, {this_target().kind, 1});
      auto const alone = run(call);
      for (int const i : {0, 1, 2}) CHECK(same_bits(alone[i], shared[i]));
    }
  }

  TEST_CASE("scores far beyond the range of exp pick the best key") {
    auto const q = floats({1, 1, 1, 1}, 2);
    auto const kv = floats({1, 400, 1, 1}, 2);
    auto node = build({"attention", "{}", {q, kv, kv}}, DType::f32)[0];
    node.inputs[0].values = {1000};
    node.inputs[1].values[300] = 50;
    CHECK(run(forward_call(node))[0].values[0] == node.inputs[2].values[300]);
  }
}
