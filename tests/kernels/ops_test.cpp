#include <doctest/doctest.h>

#include <set>

#include "harness.hpp"

using namespace keel;
using namespace keel::test;

namespace {

Array choices(Shape const& shape, std::vector<int> const& experts) {
  auto array = ints(shape, experts);
  --array.type.leading;
  return array;
}

/// Two examples leave a third rank with nothing, and odd sizes leave every loop a remainder.
std::vector<OpCase> small_cases() {
  auto const x = floats({2, 5, 19}, 2);
  auto const heads = floats({2, 5, 3, 6}, 2);
  auto const kv = floats({2, 5, 1, 6}, 2);
  auto const ids = ints({2, 5}, {3, 0, 10, 3, 7, 1, 3});
  auto const labels = ints({2, 5}, {18, -100, 0, 7, 11, 6, -100});
  // The second example's first causal query has no keys.
  auto const mask = ints({2, 5}, {1, 1, 0, 1, 0, 0, 1, 1, 0, 1});
  // Nobody chooses expert 2, and one token names expert 3 twice.
  auto const chosen = choices({2, 5, 3}, {0, 1, 3, 3, 3, 0, 4});
  auto const gates = floats({2, 5, 3}, 2);
  std::vector<OpCase> cases = {
      {"linear", "{features: 7}", {x}},
      {"linear", "{features: [3, 2, 5], bias: true}", {x}},
      {"linear", "{features: 17, bias: true}", {heads}},
      {"linear", "{features: 2}", {floats({4, 1}, 1)}},
      {"stacked_linear", "{}", {heads, floats({2, 3, 6}, 0), floats({5, 3, 6}, 0)}},
      {"add_linear", "{}", {x, floats({3, 6, 19}, 0), heads}},
      {"causal_conv", "{width: 3}", {x}},
      {"causal_conv", "{width: 6, bias: true}", {heads}},
      {"delta_rule", "{}", {heads, heads, floats({2, 5, 3, 7}, 2), gates, gates}},
      {"delta_rule", "{eps: 0.5}", {kv, kv, heads, gates, gates}},
      {"matmul", "{}", {x, floats({19, 4}, 0)}},
      {"matmul", "{transpose_b: true}", {floats({4, 19}, 1), floats({3, 19}, 0)}},
      {"matmul", "{}", {floats({2, 3, 4, 5}, 1), floats({2, 3, 5, 2}, 1)}},
      {"matmul", "{transpose_b: true}", {x, x}},
      {"matmul", "{transpose_a: true}", {x, floats({2, 5, 3}, 2)}},
      {"matmul", "{transpose_a: true, transpose_b: true}", {floats({4, 3}, 0), floats({5, 4}, 0)}},
      {"embedding", "{rows: 11, features: 19}", {ids}},
      {"position_embedding", "{rows: 7, features: 19}", {ids}},
      {"layer_norm", "{}", {x}},
      {"layer_norm", "{bias: false, eps: 0.1}", {heads}},
      {"rms_norm", "{}", {x}},
      {"rms_norm", "{eps: 0.1}", {heads}},
      {"rms_norm", "{dims: 2, plus_one: true}", {heads}},
      {"layer_norm", "{dims: 2}", {heads}},
      {"position_ids", "{padding_id: 3}", {ids}},
      {"rope", "{share: 0.7}", {heads}},
      {"rope", "{}", {heads}},
      {"rope", "{theta: 100, scaling_factor: 8, original_length: 64}", {floats({2, 5, 2, 22}, 2)}},
      {"attention", "{causal: true}", {heads, heads, heads}},
      {"attention", "{causal: true, window: 2}", {heads, kv, kv}},
      {"attention", "{window: 3, dropout: 0.3}", {heads, kv, kv, mask}},
      {"attention", "{causal: true, dropout: 0.3}", {heads, kv, kv, mask}},
      {"attention",
       "{scale: 0.2}",
       {floats({2, 3, 4, 6}, 2), floats({2, 5, 2, 6}, 2), floats({2, 5, 2, 6}, 2), mask}},
      {"attention", "{causal: true}", {floats({2, 5, 3, 2, 7}, 2)}},
      {"attention", "{dropout: 0.5}", {floats({2, 5, 3, 3, 4}, 2), mask}},
      {"attention", "{causal: true, sinks: true}", {heads, kv, floats({2, 5, 1, 4}, 2), mask}},
      {"attention",
       "{window: 2, sinks: true, dropout: 0.3}",
       {heads, heads, floats({2, 5, 3, 5}, 2)}},
      {"attention", "{sinks: true}", {floats({2, 5, 3, 2, 7}, 2)}},
      {"rope", "{skip: 3, interleaved: true, share: 0.7}", {floats({2, 5, 2, 10}, 2)}},
      {"rope", "{scaling: proportional, share: 0.5}", {floats({2, 5, 2, 10}, 2)}},
      {"rms_norm", "{gain: false}", {heads}},
      {"concat", "{}", {heads, floats({2, 5, 1, 4}, 2)}},
      {"clamped_swiglu", "{limit: 1.3}", {floats({2, 5, 7, 2}, 2)}},
      {"softplus", "{}", {x}},
      {"mean_tokens", "{}", {x, mask}, true},
      {"route", "{experts: 5, active: 2, bias: true, choice_bias: true}", {x}},
      {"route", "{experts: 12, active: 3, score: sigmoid, groups: 4, active_groups: 2}", {x}},
      {"grouped_linear", "{experts: 5, features: [7, 2], bias: true}", {x, chosen}},
      {"grouped_linear", "{experts: 5, features: 7, bias: true}", {heads, chosen, gates}},
      {"route", "{active: 3}", {x}},
      {"route", "{experts: 5, active: 2, normalise: false, scale: 2.5}", {x}},
      {"route", "{active: 4, score: sigmoid}", {x}},
      {"route", "{active: 1, score: sigmoid, normalise: false}", {floats({4, 3}, 1)}},
      {"dispatch", "{}", {x, chosen}},
      {"combine", "{}", {heads, gates}},
      {"grouped_linear", "{experts: 5, features: 7}", {x, chosen}},
      {"grouped_linear", "{experts: 5, features: 7}", {heads, chosen}},
      {"grouped_linear", "{experts: 5, features: 7}", {x, chosen, gates}},
      {"grouped_linear", "{experts: 5, features: 7}", {heads, chosen, gates}},
      {"imbalance", "{}", {x, chosen, mask}},
      {"imbalance", "{score: sigmoid}", {x, chosen, mask}},
      {"swiglu", "{}", {x, x}},
      {"scale", "{factor: -1.1}", {x}},
      {"dropout", "{rate: 0.4}", {x}},
      {"dropout", "{rate: 0.4}", {floats({37}, 1)}},
      {"dropout", "{rate: 0.4}", {floats({4, 9}, 0)}},
      {"cast", "{dtype: fp32}", {x}},
      {"cast", "{dtype: bf16}", {x}},
      {"constant", "{value: 0.3, shape: [2, 3]}", {}},
      {"constant", "{value: [1, -2.5, 3]}", {}},
      {"parameter", "{shape: [2, 3]}", {}},
      {"reshape", "{shape: [2, 5, -1]}", {heads}},
      {"reshape", "{shape: [2, 3, 4, 1]}", {floats({2, 12}, 1)}},
      {"reshape", "{shape: [1, 6]}", {floats({1, 1, 6}, 2)}},
      {"split", "{sizes: [4, 1, 14]}", {x}},
      {"split", "{parts: 3, axis: 2}", {heads}},
      {"concat", "{}", {x, floats({2, 5, 3}, 2), x}},
      {"concat", "{axis: 2}", {heads, kv}},
      {"select", "{}", {x}},
      {"select", "{axis: 2, index: -1}", {heads}},
      {"cross_entropy", "{}", {x, labels}},
      {"cross_entropy", "{}", {floats({4, 2}, 1), ints({4}, {1, 0, -100})}},
      {"correct", "{}", {floats({2, 15, 3}, 2), ints({2, 15}, {0, 1, 2, -100})}},
      {"entropy", "{}", {x}},
      {"exp", "{}", {x}},
      {"log", "{}", {x}, true},
      {"square", "{}", {x}},
      {"log_sigmoid", "{}", {x}},
      {"log_expm1", "{}", {x}, true},
      {"is_positive", "{}", {x}},
      {"soft_cap", "{cap: 1.5}", {x}},
      {"stop_gradient", "{}", {x}},
      {"subtract", "{}", {x, floats({19}, 0)}},
      {"divide", "{}", {x, floats({2, 5, 1}, 2)}, true},
      {"softmax", "{}", {x}},
      {"softmax", "{axis: 2}", {heads}},
      {"logsumexp", "{}", {x}},
      {"logsumexp", "{axis: 1}", {heads}},
      {"logsumexp", "{axis: -2, keep_dims: true}", {heads}},
      {"take_tokens", "{}", {heads, ints({2, 3}, {4, 0, -1, 1, 2, 3})}},
      {"take_tokens", "{}", {x, ints({2}, {3, 0})}},
      {"take_tokens",
       "{}",
       {heads, ints({2, 3}, {4, 0, 4, 1, 1, 1}),
        ints({2, 3, 2}, {1, 2, 1, -1, 0, -1, 1, 1, 0, 2, 0, -1})}},
      {"sum_tokens", "{groups: 2}", {x, ints({2, 5}, {-100, 0, 0, 1, 1, 1, -100, 0, 1, -100})}},
      {"mse", "{}", {x, x}}};
  for (auto const* op :
       {"relu", "relu2", "gelu", "gelu_tanh", "quick_gelu", "silu", "tanh", "sigmoid"}) {
    cases.push_back({op, "{}", {x}});
  }
  for (auto const* op : {"add", "multiply"}) {
    cases.push_back({op, "{}", {x, x, x}});
    cases.push_back({op, "{}", {x, floats({19}, 0)}});
    cases.push_back({op, "{}", {floats({5, 1}, 0), x}});
    cases.push_back({op, "{}", {floats({2, 1, 19}, 1), floats({2, 5, 1}, 2)}});
    cases.push_back({op, "{}", {floats({1, 5}, 1), floats({1, 5}, 0)}});
    cases.push_back({op, "{}", {floats({7}, 0), floats({7}, 0)}});
  }
  for (auto const* op : {"sum", "mean"}) {
    cases.push_back({op, "{}", {floats({7, 5, 4}, 2)}});
    cases.push_back({op, "{axes: 1}", {x}});
    cases.push_back({op, "{axes: [-1, 1], keep_dims: true}", {heads}});
  }
  return cases;
}

/// Large enough for several threads, groups of rows and attention tiles.
std::vector<OpCase> large_cases() {
  auto const x = floats({2, 67, 65}, 2);
  auto const kv = floats({1, 201, 1, 5}, 2);
  return {{"linear", "{features: 35, bias: true}", {x}},
          {"grouped_linear",
           "{experts: 3, features: 5}",
           {x, choices({2, 67, 5}, {0, 2, 0, 1, 0, 0, 2})}},
          {"layer_norm", "{}", {x}},
          {"rms_norm", "{}", {x}},
          {"gelu", "{}", {x}},
          {"embedding", "{rows: 50, features: 65}", {ints({2, 67}, {49, 3, 19, 3, 20, 35, 0})}},
          {"cross_entropy", "{}", {floats({1, 3, 3001}, 2), ints({1, 3}, {3000, 0, 1500})}},
          {"attention",
           "{causal: true}",
           {floats({1, 201, 2, 5}, 2), kv, kv, ints({1, 201}, {0, 1, 1, 1, 0})}}};
}

void check_cases(std::vector<OpCase> const& cases, DType precision) {
  for (auto const& node : cases) {
    INFO(node.op, " ", node.options, " on ",
         (node.inputs.empty() ? std::string() : to_string(node.inputs[0].type.shape)));
    for (auto const& primitive : build(node, precision)) check_primitive(primitive);
  }
}

}  // namespace

TEST_SUITE("kernels.ops") {
  TEST_CASE("every op has a case, and every kernel an op") {
    std::set<std::string> ops;
    std::set<std::string> kernels;
    for (auto const& node : small_cases()) {
      ops.insert(node.op);
      for (auto const& primitive : build(node, DType::f16)) {
        ops.insert(primitive.op->name);
        kernels.insert(primitive.op->name);
        for (auto const& fused : primitive.op->kernel.fused) kernels.insert(fused.second);
        if (primitive.op->choice) kernels.insert(primitive.op->choice->given_kernel);
        if (!primitive.op->gradients) continue;
        for (auto const& gradient : primitive.op->gradients(primitive.site))
          kernels.insert(gradient.kernel);
      }
    }
    for (auto const& op : builtins().ops) CHECK_MESSAGE(ops.count(op.first) == 1, op.first);
    for (auto const& kernel : builtins().kernels) {
      auto const& name = kernel.first;
      auto const joint = std::min(name.find(".then."), name.find(".into."));
      CHECK_MESSAGE(kernels.count(name.substr(0, joint)) == 1, name);
      if (joint != std::string::npos)
        CHECK_MESSAGE(kernels.count(name.substr(joint + 6)) == 1, name);
    }
  }

  TEST_CASE("every op agrees with its reference in fp32") {
    check_cases(small_cases(), DType::f32);
  }
  TEST_CASE("every op agrees with its reference in bf16") {
    check_cases(small_cases(), DType::bf16);
  }
  TEST_CASE("every op agrees with its reference in fp16") {
    check_cases(small_cases(), DType::f16);
  }
  TEST_CASE("ops agree with their references across tiles and threads") {
    check_cases(large_cases(), DType::f32);
  }
}
