#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <keel/places.hpp>

#include "device/runtime.hpp"
#include "graph/tokens.hpp"
#include "harness.hpp"

namespace keel::test {
namespace {

/// Heads that forget slowly, quickly and at once, with strengths as a sigmoid gives them.
Primitive delta_rule(Shape const& keys, Shape const& values, DType precision = DType::f32) {
  auto const gates = floats({values[0], values[1], values[2]}, 2);
  auto node =
      build(
          {"delta_rule", "{}", {floats(keys, 2), floats(keys, 2), floats(values, 2), gates, gates}},
          precision)
          .back();
  for (Index i = 0; i < gates.size(); ++i) {
    auto& rate = node.inputs[3].values[i];
    rate = rounded(std::abs(rate) * std::pow(20.0, i % values[2] % 4 - 2), DType::f32);
    auto& strength = node.inputs[4].values[i];
    strength = rounded(1 / (1 + std::exp(-strength)), DType::f32);
  }
  return node;
}

constexpr int lengths[] = {70, 1, 32, 65};

/// Both ops, on padded rows that are longer than all of `lengths`.
std::vector<Primitive> padded_mixers(DType precision) {
  return {delta_rule({4, 72, 1, 9}, {4, 72, 2, 35}, precision),
          build({"causal_conv", "{}", {floats({4, 72, 37}, 2)}}, precision)[0]};
}

/// Tokens [first, end) of an example, or for example -1 one of filler.
struct Stretch {
  int example, first = 0, end = 1;
};

std::vector<Place> places_in(std::vector<Stretch> const& stretches) {
  std::vector<Place> places;
  for (auto const [example, first, end] : stretches) {
    for (int i = first; i < end; ++i) places.push_back({example, i, i, i, end - 1 - i});
  }
  return places;
}

/// A padded tensor's tokens in one row. A weight stays as it is.
Array laid_out(Array const& padded, std::vector<Place> const& places, double filler) {
  if (padded.type.leading == 0) return padded;
  auto type = padded.type;
  type.shape[0] = 1;
  type.shape[1] = std::ssize(places);
  Array row(type, filler);
  Index const width = row.size() / std::ssize(places);
  auto to = row.values.begin();
  for (auto const& place : places) {
    if (place.example >= 0)
      std::copy_n(&padded.values[(place.example * padded.dim(1) + place.index) * width], width, to);
    to += width;
  }
  return row;
}

Primitive laid_out(Primitive node, std::vector<Place> const& places) {
  Node described{.op = node.op, .attrs = node.site.attrs};
  append_places(described, 0, node.inputs[0].dim(1));
  for (auto& input : node.inputs) input = laid_out(input, places, 1);
  node.inputs.emplace_back(TensorType{DType::i32, {1, std::ssize(places), place_fields}, 2});
  auto& fields = node.inputs.back().values;
  fields.clear();
  for (auto const& place : places) {
    for (int const field : {place.example, place.index, place.position, place.before, place.after})
      fields.push_back(field);
  }
  node.site = {.attrs = described.attrs};
  for (auto const& input : node.inputs) node.site.inputs.push_back(input.type);
  node.site.outputs = node.op->infer(node.site);
  return node;
}

/// Calls a kernel on so many tokens at a time. Its state is the launch's second output.
Kernel in_passes(Kernel const& kernel, std::vector<Index> const& passes) {
  return [kernel, passes](Launch const& whole) {
    Index first = 0;
    for (Index const tokens : passes) {
      std::vector<TensorRef> operands(whole.inputs.begin(), whole.inputs.end());
      operands.insert(operands.end() - 1, whole.outputs[1]);
      operands.push_back(whole.outputs[0]);
      for (auto& operand : operands) {
        if (!has_tokens(operand.type)) continue;
        operand.data = static_cast<std::byte*>(operand.data) +
                       first * bytes(operand.type) / operand.type.shape[1];
        operand.type.shape[1] = tokens;
      }
      auto pass = whole;
      pass.inputs = std::span(operands).first(operands.size() - 1);
      pass.outputs = std::span(operands).last(1);
      kernel(pass);
      first += tokens;
    }
  };
}

}  // namespace

TEST_SUITE("kernels.recurrent") {
  TEST_CASE("the delta rule agrees with its recurrence over several chunks") {
    check_primitive(delta_rule({1, 101, 2, 7}, {1, 101, 4, 5}));
    check_primitive(delta_rule({2, 64, 1, 34}, {2, 64, 1, 48}, DType::bf16));
    check_primitive(delta_rule({1, 33, 5, 4}, {1, 33, 5, 16}));
  }

  TEST_CASE("the convolution agrees with its reference across tiles and groups of tokens") {
    check_primitive(build({"causal_conv", "{width: 2}", {floats({1, 3, 2085}, 2)}}, DType::f32)[0]);
    check_primitive(build({"causal_conv", "{}", {floats({1, 131, 33}, 2)}}, DType::f32)[0]);
  }

  TEST_CASE("each packed row starts anew, with the bits that it has alone") {
    auto const places = places_in(
        {{1, 0, lengths[1]}, {3, 0, lengths[3]}, {2, 0, lengths[2]}, {0, 0, lengths[0]}, {-1}});
    for (auto const& padded : padded_mixers(DType::f32)) {
      INFO(padded.op->name);
      auto const outputs = run(forward_call(padded));
      auto d_output = random_array(outputs[0].type, 9);
      for (Index i = 0; i < d_output.size(); ++i) {
        auto const at = coordinates(i, d_output.type.shape);
        if (at[1] >= lengths[at[0]]) d_output.values[i] = 0;
      }
      auto const packed = laid_out(padded, places);
      auto const seen = run(forward_call(packed));
      auto const expected = laid_out(outputs[0], places, 0);
      auto const real = expected.size() / std::ssize(places) * (std::ssize(places) - 1);
      CHECK(std::equal(expected.values.begin(), expected.values.begin() + real,
                       seen[0].values.begin()));

      auto const gradients = backward(packed, seen, {laid_out(d_output, places, 0)});
      for (auto const& [input, gradient] : backward(padded, outputs, {d_output}))
        check_close(gradients.at(input), laid_out(gradient, places, 0), tolerance(DType::f32));
    }
  }

  TEST_CASE("sampled texts get training's bits, however they are cut into passes") {
    std::vector<std::vector<Stretch>> const passes = {{{0, 0, 2}, {3, 0, 31}},
                                                      {{3, 31, 32}, {0, 2, 3}},
                                                      {{0, 3, 66}, {3, 32, 33}, {1, 0, 1}},
                                                      {{2, 0, 32}, {0, 66, 67}},
                                                      {{3, 33, 65}},
                                                      {{0, 67, 70}}};
    std::vector<Place> places;
    std::vector<Index> tokens;
    for (auto const& pass : passes) {
      auto const own = places_in(pass);
      places.insert(places.end(), own.begin(), own.end());
      tokens.push_back(std::ssize(own));
    }
    for (auto const precision : {DType::f32, DType::bf16}) {
      for (auto const& padded : padded_mixers(precision)) {
        INFO(padded.op->name);
        auto state = padded.op->mixer->state(padded.site, 72).at(0);
        state.type.shape.insert(state.type.shape.begin(), std::ssize(lengths));
        auto node = laid_out(padded, places);
        node.site.attrs = node.site.attrs.with("operands", Value::list({state.name, "places"}));
        node.site.inputs.insert(node.site.inputs.end() - 1, state.type);
        auto call = forward_call(node);
        call.kernel = in_passes(call.kernel, tokens);
        call.outputs.emplace_back(state.type);
        CHECK(same_bits(run(call)[0], laid_out(run(forward_call(padded))[0], places, 0)));
      }
    }
  }

  TEST_CASE("the delta rule's scratch is linear in the length") {
    auto site = delta_rule({1, 1, 2, 8}, {1, 1, 4, 8}).site;
    auto const scratch = builtins().ops.at("delta_rule").gradients(site)[0].scratch;
    auto const bytes_for = [&](Index tokens) {
      for (auto& input : site.inputs) input.shape[1] = tokens;
      return scratch(site, this_target());
    };
    CHECK(bytes_for(1 << 20) <= 1024 * bytes_for(1 << 10));
  }
}

}  // namespace keel::test
