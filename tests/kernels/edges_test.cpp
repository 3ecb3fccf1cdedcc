#include <doctest/doctest.h>

#include <cmath>

#include "harness.hpp"
#include "reference.hpp"

using namespace keel;
using namespace keel::test;

namespace {

Primitive first_node(OpCase const& node, DType precision = DType::f32) {
  return build(node, precision)[0];
}

}  // namespace

TEST_SUITE("kernels.edges") {
  TEST_CASE("activations hold from tiny to huge inputs, and pass NaN on") {
    std::vector<double> points = {0};
    for (double size = 1e-6; size < 1e4; size *= 1.3) {
      points.insert(points.end(), {rounded(size, DType::f32), -rounded(size, DType::f32)});
    }
    for (std::string const op :
         {"relu", "relu2", "gelu", "gelu_tanh", "quick_gelu", "silu", "tanh", "sigmoid"}) {
      auto node = first_node({op, "{}", {floats({static_cast<Index>(points.size())}, 1)}});
      node.inputs[0].values = points;
      auto const result = run(forward_call(node))[0].values;
      auto const truth = reference(op, node.site, node.inputs)[0].values;
      for (std::size_t i = 0; i < points.size(); ++i) {
        INFO(op, " at ", points[i]);
        CHECK(std::abs(result[i] - truth[i]) <=
              5e-7 * (std::abs(truth[i]) + std::min(std::abs(points[i]), 1.0)));
      }
      node.inputs[0].values[1] = NAN;
      CHECK(std::isnan(run(forward_call(node))[0].values[1]));
    }
  }

  TEST_CASE("a gate or a gain of zero still gets its gradient") {
    for (auto const precision : {DType::f32, DType::bf16, DType::f16}) {
      auto const x = floats({2, 6}, 1);
      auto swiglu = first_node({"swiglu", "{}", {x, x}}, precision);
      swiglu.inputs[0].values = {0, 0, -0.0, 0, 0x1p-14, -0x1p-14, 0, -100, 100, -20, 0, 0};
      check_primitive(swiglu);
      auto norm = first_node({"rms_norm", "{}", {x}}, precision);
      norm.inputs[1].values = {0, 1, -0.0, 0x1p-14, 0, -2};
      check_primitive(norm);
    }
  }

  TEST_CASE("linear with its bias fused agrees with the two apart") {
    for (auto const precision : {DType::f32, DType::bf16}) {
      auto nodes =
          build({"linear", "{features: [3, 7], bias: true}", {floats({2, 5, 19}, 2)}}, precision);
      nodes[1].inputs[0] = reference("linear", nodes[0].site, nodes[0].inputs)[0];
      auto call = forward_call(nodes[0]);
      call.kernel = builtins().kernels.at(nodes[0].op->kernel.fused.at("add_bias"));
      call.inputs.push_back(nodes[1].inputs[1]);
      check_close(run(call)[0], reference("add_bias", nodes[1].site, nodes[1].inputs)[0],
                  tolerance(precision));
    }
  }

  TEST_CASE("an embedding's gradient marks the rows that no real token touched") {
    auto const node = first_node({"embedding",
                                  "{rows: 5, features: 1, padding_row: 1}",
                                  {ints({2, 3}, {0, 1, 2, 0, 3, 3})}});
    Array d_output(node.site.outputs[0]);
    d_output.values = {4, 5, -0.0, 6, 7, 8};
    auto call = gradient_call(node, node.op->gradients(node.site)[0], {}, {d_output});
    call.step.examples = call.step.first_example + 1;  // the second example is padding
    Array expected(node.site.inputs[1]);
    expected.values = {4, -0.0, 0.0, -0.0, -0.0};
    CHECK(same_bits(run(call)[0], expected));
  }

  TEST_CASE("dropout zeroes its share, differs by step, and is off in evaluation") {
    auto const node = first_node({"dropout", "{rate: 0.25}", {floats({4, 2500}, 1)}});
    auto call = forward_call(node);
    auto const first = run(call)[0];
    auto const zeros = std::count(first.values.begin(), first.values.end(), 0.0);
    CHECK(std::abs(zeros - 2500) < 175);  // four standard deviations
    ++call.step.step;
    CHECK_FALSE(same_bits(run(call)[0], first));
    call.step.training = false;
    CHECK(same_bits(run(call)[0], node.inputs[0]));
  }

  TEST_CASE("rope tells late positions apart in bf16") {
    auto node = first_node({"rope", "{}", {floats({1, 2, 1, 2}, 2)}}, DType::bf16);
    node.inputs[0].values = {1, 0, 1, 0};
    for (Index const first : {2048, 1 << 20}) {
      auto call = forward_call(node);
      call.inputs[0].offset[1] = call.outputs[0].offset[1] = first;
      auto expected = node.inputs[0];
      expected.values = {std::cos(first), std::sin(first), std::cos(first + 1),
                         std::sin(first + 1)};
      check_close(run(call)[0], expected, tolerance(DType::bf16));
    }
  }

  TEST_CASE("huge logits do not overflow, and a NaN among them shows") {
    auto node = first_node({"cross_entropy", "{}", {floats({2, 2}, 1), ints({2}, {0, 1})}});
    node.inputs[0].values = {1000, 1000, NAN, 1};
    auto const terms = run(forward_call(node))[0].values;
    CHECK(terms[0] == doctest::Approx(1000 + std::log(2.0)).epsilon(1e-7));
    CHECK(terms[1] == 1000);
    CHECK(std::isnan(terms[2]));
  }

  TEST_CASE("a large term does not swallow many small ones") {
    constexpr Index small = 1 << 16;
    auto const x = floats({1, 1 + small}, 1);
    auto loss = first_node({"cross_entropy", "{}", {x, ints({1}, {0})}});
    loss.inputs[0].values.assign(1 + small, -17);
    loss.inputs[0].values[0] = 0;
    CHECK(std::abs(run(forward_call(loss))[0].values[0] - std::log1p(small * std::exp(-17))) <
          1e-5);

    auto sum = first_node({"sum", "{}", {x}});
    sum.inputs[0].values.assign(1 + small, 0x1p-25);
    sum.inputs[0].values[0] = 1;
    CHECK(std::abs(run(forward_call(sum))[0].values[0] - (1 + small * 0x1p-25)) < 1e-5);
  }

  TEST_CASE("of equal logits only the first is correct") {
    auto node = first_node({"correct", "{}", {floats({2, 3}, 1), ints({2}, {1, 2})}});
    node.inputs[0].values = {0, 2, 2, 0, 2, 2};
    CHECK(run(forward_call(node))[0].values == std::vector<double>{1, 0});
  }
}
