#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <keel/places.hpp>

#include "device/runtime.hpp"
#include "graph/tokens.hpp"
#include "harness.hpp"
#include "kernels/attention.hpp"

using namespace keel;
using namespace keel::test;

namespace {

constexpr Index length = 230;
constexpr int first_example = test_step.first_example;
constexpr int lengths[] = {230, 1, 67, 201};

/// Two rows of `tokens`: the examples in another order, with filler between and after them.
std::vector<Place> packed_places(Index tokens) {
  std::vector<Place> places;
  for (auto const& row : {std::vector{2, -1, -1, 0}, std::vector{3, 1}}) {
    for (int const example : row) {
      if (example < 0) places.emplace_back();
      for (int i = 0; example >= 0 && i < lengths[example]; ++i)
        places.push_back({first_example + example, i, i, i, lengths[example] - 1 - i});
    }
    places.resize(places.size() > static_cast<std::size_t>(tokens) ? 2 * tokens : tokens);
  }
  return places;
}

std::vector<Place> striped(std::vector<Place> const& places, Index tokens, Index stripes) {
  std::vector<Place> stored;
  for (Index row = 0; row < std::ssize(places); row += tokens) {
    for (Index stripe = 0; stripe < stripes; ++stripe) {
      for (Index token = stripe; token < tokens; token += stripes)
        stored.push_back(places[row + token]);
    }
  }
  return stored;
}

Array as_array(std::vector<Place> const& places, Index tokens) {
  Array array({DType::i32, {std::ssize(places) / tokens, tokens, place_fields}, 2});
  array.values.clear();
  for (auto const& place : places) {
    for (int const field : {place.example, place.index, place.position, place.before, place.after})
      array.values.push_back(field);
  }
  return array;
}

/// A padded tensor's tokens, moved to these places. A weight stays as it is.
Array moved(Array const& padded, std::vector<Place> const& places, Index tokens, double filler) {
  if (padded.type.leading == 0) return padded;
  auto type = padded.type;
  type.shape[0] = std::ssize(places) / tokens;
  type.shape[1] = tokens;
  Array packed(type, filler);
  Index const width = packed.size() / std::ssize(places);
  for (Index token = 0; token < std::ssize(places); ++token) {
    auto const& place = places[token];
    if (place.example < 0) continue;
    Index const from = (place.example - first_example) * padded.dim(1) + place.index;
    std::copy_n(&padded.values[from * width], width, &packed.values[token * width]);
  }
  return packed;
}

void zero_where(Array& array, std::function<bool(Index token)> const& chosen) {
  Index const width = array.size() / (array.dim(0) * array.dim(1));
  for (Index i = 0; i < array.size(); ++i) {
    if (chosen(i / width)) array.values[i] = 0;
  }
}

Primitive placed(Primitive node, std::vector<Place> const& places, Index tokens) {
  Node described{.op = node.op, .attrs = node.site.attrs};
  append_places(described, 0, node.inputs[0].dim(1));
  node.site = {.attrs = described.attrs};
  for (auto& input : node.inputs) input = moved(input, places, tokens, 1);
  node.inputs.push_back(as_array(places, tokens));
  for (auto const& input : node.inputs) node.site.inputs.push_back(input.type);
  node.site.outputs = node.op->infer(node.site);
  return node;
}

struct Results {
  Array output;
  Arrays gradients;
};

Results both_ways(Primitive const& node, Array const& d_output, bool portable = false) {
  auto forward = forward_call(node);
  for (auto& output : forward.outputs) {
    output.offset[1] = d_output.offset[1];
    output.whole[1] = d_output.whole[1];
  }
  if (portable) {
    forward.kernel = [](Launch const& launch) {
      portable::attention_forward(launch, attention_of(launch));
    };
  }
  auto const outputs = run(forward);
  auto back = gradient_call(node, node.op->gradients(node.site)[0], outputs, {d_output});
  if (portable) {
    back.kernel = [](Launch const& launch) {
      portable::attention_backward(launch, attention_gradient_of(launch));
    };
  }
  return {outputs[0], run(back)};
}

/// The padded step, in which padding gets no gradient.
struct Padded {
  explicit Padded(OpCase const& one)
      : node(build(one, DType::f32)[0]), d_output(random_array(node.site.outputs[0], 9)) {
    zero_where(d_output, [](Index token) { return token % length >= lengths[token / length]; });
    results = both_ways(node, d_output);
  }

  void check(Results seen, std::vector<Place> const& places, Index tokens) const {
    auto const& values = seen.output.values;
    CHECK(std::all_of(values.begin(), values.end(), [](double x) { return std::isfinite(x); }));
    zero_where(seen.output, [&](Index token) { return places[token].example < 0; });
    check_close(seen.output, moved(results.output, places, tokens, 0), tolerance(DType::f32));
    for (std::size_t i = 0; i < seen.gradients.size(); ++i) {
      check_close(seen.gradients[i], moved(results.gradients[i], places, tokens, 0),
                  tolerance(DType::f32));
    }
  }

  Primitive node;
  Array d_output;
  Results results;
};

std::vector<OpCase> attention_cases() {
  auto const q = floats({4, length, 2, 8}, 2);
  auto const kv = floats({4, length, 1, 8}, 2);
  auto mask = ints({4, length}, {1, 1, 1, 0, 1});
  zero_where(mask, [](Index token) { return token % length >= lengths[token / length]; });
  return {{"attention", "{causal: true, dropout: 0.2}", {q, kv, kv}},
          {"attention", "{causal: true, window: 40}", {q, q, q}},
          {"attention", "{causal: true}", {q, kv, floats({4, length, 1, 3}, 2)}},
          {"attention", "{dropout: 0.1, window: 90}", {q, kv, kv, mask}}};
}

/// The tokens [first, first + count) of each row.
Array some_tokens(Array const& whole, Index first, Index count) {
  auto part = whole;
  part.offset[1] = first;
  part.type.shape[1] = count;
  part.values.clear();
  Index const width = whole.size() / (whole.dim(0) * whole.dim(1));
  for (Index row = 0; row < whole.dim(0); ++row) {
    auto const from = whole.values.begin() + (row * whole.dim(1) + first) * width;
    part.values.insert(part.values.end(), from, from + count * width);
  }
  return part;
}

void add_into(Array& whole, Array const& part) {
  Index const row_size = part.size() / part.dim(0);
  Index const width = row_size / part.dim(1);
  for (Index i = 0; i < part.size(); ++i) {
    whole.values[(i / row_size * whole.dim(1) + part.offset[1]) * width + i % row_size] +=
        part.values[i];
  }
}

/// Each of `stripes` ranks attends with its own queries, and their results are put together.
Results in_stripes(Primitive node, Array const& d_output, Index stripes, bool portable) {
  node.site.attrs = node.site.attrs.with("stripes", stripes);
  Results total{Array(d_output.type)};
  for (int const i : {0, 1, 2}) total.gradients.emplace_back(node.inputs[i].type);
  Index const tokens = d_output.dim(1);
  for (Index stripe = 0, first = 0; stripe < stripes; ++stripe) {
    Index const count = (tokens - stripe + stripes - 1) / stripes;
    auto local = node;
    for (std::size_t const i : {std::size_t{0}, node.inputs.size() - 1}) {
      local.inputs[i] = some_tokens(node.inputs[i], first, count);
      local.site.inputs[i] = local.inputs[i].type;
    }
    for (auto& output : local.site.outputs) output.shape[1] = count;
    auto const part = both_ways(local, some_tokens(d_output, first, count), portable);
    add_into(total.output, part.output);
    for (int const i : {0, 1, 2}) add_into(total.gradients[i], part.gradients[i]);
    first += count;
  }
  return total;
}

}  // namespace

TEST_SUITE("kernels.places") {
  constexpr Index tokens = 304;

  TEST_CASE("packed tokens get the values, masks and gradients of the padded step") {
    auto const ids = ints({4, length}, {3, 0, 7, 7, 2, 9, 4});
    auto cases = attention_cases();
    cases.insert(cases.end(), {{"attention", "{causal: true}", {floats({4, length, 3, 2, 4}, 2)}},
                               {"rope", "{}", {floats({4, length, 2, 6}, 2)}},
                               {"dropout", "{rate: 0.3}", {floats({4, length, 3, 5}, 2)}},
                               {"dropout", "{rate: 0.3}", {floats({4, length}, 2)}},
                               {"embedding", "{rows: 10, features: 3}", {ids}},
                               {"position_embedding", "{rows: 230, features: 3}", {ids}}});
    auto const places = packed_places(tokens);
    for (auto const& one : cases) {
      INFO(one.op, " ", one.options);
      Padded const padded(one);
      auto const node = placed(padded.node, places, tokens);
      auto const d_output = moved(padded.d_output, places, tokens, 0);
      padded.check(both_ways(node, d_output), places, tokens);
      if (one.op == "attention") padded.check(both_ways(node, d_output, true), places, tokens);
      for (auto const& split : node.op->splits(node.site, 2))
        CHECK(split.inputs.size() == node.inputs.size());
    }
  }

  TEST_CASE("rope turns a few tokens by their positions, however long the padded row") {
    Padded const padded({"rope", "{}", {floats({4, length, 2, 6}, 2)}});
    std::vector<Place> const places = {{first_example, 200, 200}, {}, {first_example + 2, 9, 9}};
    padded.check(both_ways(placed(padded.node, places, 3), moved(padded.d_output, places, 3, 0)),
                 places, 3);
  }

  TEST_CASE("a row's second document attends and turns as if it stood alone") {
    auto const x = floats({1, 40, 2, 4}, 2);
    std::vector<Place> places;
    for (int i = 0; i < 40; ++i) {
      int const position = i < 15 ? i : i - 15;
      places.push_back({first_example, i, position, position, (i < 15 ? 14 : 39) - i});
    }
    for (auto const& one : {OpCase{"attention", "{}", {x, x, x}}, OpCase{"rope", "{}", {x}}}) {
      auto alone = build(one, DType::f32)[0];
      auto const together = run(forward_call(placed(alone, places, 40)))[0];
      for (auto& input : alone.inputs) {
        input = some_tokens(input, 15, 25);
        input.offset[1] = 0;
      }
      for (auto& output : alone.site.outputs) output.shape[1] = 25;
      check_close(some_tokens(together, 15, 25), run(forward_call(alone))[0],
                  tolerance(DType::f32));
    }
  }

  TEST_CASE("ranks that take turns at the tokens have the same causal work, within 2%") {
    constexpr Index row = 4096;
    constexpr Index ranks = 8;
    for (Index const window : {0, 300}) {
      std::vector<Index> scores(ranks);
      for (Index rank = 0; rank < ranks; ++rank) {
        Sight const sight({true, window, nullptr, ranks, rank * row / ranks}, row / ranks, row);
        for (Index query = 0; query < row / ranks; ++query)
          scores[rank] += sight.tokens(0, query).size();
      }
      CHECK(std::ranges::max(scores) * 100 <= std::ranges::min(scores) * 102);
    }
  }

  TEST_CASE("attention over tokens that are dealt to ranks in turn is that of the padded step") {
    constexpr Index stripes = 3;
    auto const places = striped(packed_places(tokens), tokens, stripes);
    for (auto const& one : attention_cases()) {
      INFO(one.options);
      Padded const padded(one);
      auto const node = placed(padded.node, places, tokens);
      auto const d_output = moved(padded.d_output, places, tokens, 0);
      for (bool const portable : {false, true})
        padded.check(in_stripes(node, d_output, stripes, portable), places, tokens);
    }
  }
}
