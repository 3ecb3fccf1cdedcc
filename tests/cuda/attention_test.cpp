#include <doctest/doctest.h>

#include <keel/places.hpp>

#include "../kernels/harness.hpp"
#include "../kernels/reference.hpp"
#include "kernels/cuda/fused_attention.hpp"

namespace keel::test {
namespace {

constexpr Index scratch_bytes = 6 << 20;

/// Passes calls on to cuDNN, and can be told to err.
struct Watched : cuda::AttentionLibrary {
  cuda::FusedShape spoilt(cuda::FusedShape shape) const {
    if (wrong_gradients && shape.backward) shape.scale *= 1.5F;
    return shape;
  }
  cuda::FusedSupport support(cuda::FusedShape const& shape) override {
    if (refused_heads == shape.heads) return {"it was told to"};
    return cuda::cudnn().support(spoilt(shape));
  }
  void run(cuda::FusedShape const& shape, cuda::FusedAddresses const& at,
           std::span<std::byte> workspace) override {
    ++calls;
    cuda::cudnn().run(spoilt(shape), at, workspace);
  }

  bool wrong_gradients = false;
  Index refused_heads = 0;
  int calls = 0;
};

struct Outcome {
  Arrays outputs, gradients;
  Array d_out;
};

/// One node's two passes, by cuDNN or by the portable kernels.
struct Trial {
  explicit Trial(OpCase const& one, DType precision = DType::bf16)
      : node(build(one, precision)[0]) {}

  /// One row of documents of these lengths; a negative one is so much filler.
  void pack(std::vector<int> const& lengths, int padded_length) {
    Array places({DType::i32, {1, node.inputs[0].dim(1), place_fields}, 2});
    places.values.clear();
    int example = test_step.first_example + static_cast<int>(lengths.size());
    for (int const length : lengths) {
      --example;
      step.documents += length > 0 ? 1 : 0;
      for (int i = 0; i < document_classes; ++i) longer[i] += length > document_class(i) ? 1 : 0;
      for (int i = 0; i < std::abs(length); ++i) {
        auto const place = length > 0 ? Place{example, i + 2, i, i, length - 1 - i} : Place{};
        for (int const field :
             {place.example, place.index, place.position, place.before, place.after})
          places.values.push_back(field);
      }
    }
    REQUIRE(places.size() == elements(places.type.shape));
    node.inputs.push_back(places);
    node.site.inputs.push_back(places.type);
    node.site.attrs = with_operand(node.site.attrs, "places").with("padded_length", padded_length);
  }

  /// Leaves a packed row's queries of one stripe. The keys are taken to be stored by stripes.
  void deal(int stripe, int stripes) {
    auto const all = node.inputs.back().values;
    auto& places = node.inputs.back();
    places.values.clear();
    for (Index token = stripe; token < places.dim(1); token += stripes) {
      auto const first = all.begin() + token * place_fields;
      places.values.insert(places.values.end(), first, first + place_fields);
    }
    for (auto* type : {&places.type, &node.site.inputs.back(), &node.site.inputs.front(),
                       &node.site.outputs.front(), &node.site.outputs.back()})
      type->shape[1] /= stripes;
    node.inputs[0] = random_array(node.site.inputs[0], 5);
    node.site.attrs = node.site.attrs.with("stripes", stripes);
    first_query = stripe * places.dim(1);
  }

  Outcome both_passes(
      std::function<void(Launch const&, Attention const&, bool)> const& pass) const {
    auto const with = [&](KernelCall call, bool backward) {
      call.scratch_bytes = std::max(call.scratch_bytes, scratch_bytes);
      call.step = step;
      call.step.longer_documents = longer;
      call.kernel = [&, backward](Launch launch) {
        launch.variant = variant;
        auto problem = backward ? attention_gradient_of(launch) : attention_of(launch);
        problem.visibility.first_query = first_query;
        pass(launch, problem, backward);
      };
      return run(call);
    };
    Outcome outcome{with(forward_call(node), false), {}, random_array(node.site.outputs[0], 9)};
    auto const gradient = node.op->gradients(node.site)[0];
    outcome.gradients = with(gradient_call(node, gradient, outcome.outputs, {outcome.d_out}), true);
    return outcome;
  }

  Outcome fused(cuda::FusedAttention& attention) const {
    return both_passes([&](Launch const& launch, Attention const& problem, bool backward) {
      CHECK(attention.run(launch, problem, backward));
    });
  }

  /// Returns how many calls cuDNN got.
  int compare(fused::Budget const& budget = {}) const {
    auto const expected = both_passes([](Launch const& launch, Attention const& p, bool backward) {
      (backward ? portable::attention_backward : portable::attention_forward)(launch, p);
    });
    Watched library;
    cuda::FusedAttention attention(library, budget);
    auto const seen = fused(attention);
    double const share = tolerance(node.site.outputs[0].dtype);
    for (int const i : {0, 1}) check_close(seen.outputs[i], expected.outputs[i], share);
    // Backward starts from each one's own rounded output.
    for (std::size_t i = 0; i < seen.gradients.size(); ++i)
      check_close(seen.gradients[i], expected.gradients[i], 2 * share);
    library.calls = 0;
    auto const again = fused(attention);
    if (variant == fused::exact) CHECK(same_bits(again.gradients[0], seen.gradients[0]));
    return library.calls;
  }

  Primitive node;
  StepInfo step = test_step;
  std::array<Index, document_classes> longer = {};
  Index first_query = 0;
  std::string_view variant = fused::exact;
};

Arrays heads(Index batch, Index tokens, Index of_queries, Index of_keys) {
  auto const kv = floats({batch, tokens, of_keys, 8}, 2);
  return {floats({batch, tokens, of_queries, 8}, 2), kv, kv};
}

/// The scores of so many heads, at lengths up to 128.
fused::Budget room_for(Index heads) { return {.score_bytes = heads * 2 * 128 * 128}; }

double dot(Array const& a, Array const& b) {
  double sum = 0;
  for (Index i = 0; i < a.size(); ++i) sum += a.values[i] * b.values[i];
  return sum;
}

}  // namespace

TEST_SUITE("cuda.attention") {
  TEST_CASE("cuDNN agrees with the portable kernels on whole rows") {
    CHECK(Trial({"attention", "{causal: true}", {floats({2, 21, 3, 2, 16}, 2)}}).compare() == 2);
    Trial({"attention", "{causal: true, window: 7}", heads(1, 21, 4, 2)}, DType::f16).compare();
    Trial({"attention", "{window: 5}", heads(1, 21, 2, 2)}).compare();
    auto crossed = heads(2, 13, 2, 2);
    crossed[0] = floats({2, 6, 2, 8}, 2);
    Trial({"attention", "{scale: 0.2}", crossed}).compare();
  }

  TEST_CASE("values that are narrower than keys are filled up") {
    Trial trial({"attention",
                 "{causal: true}",
                 {floats({1, 40, 4, 16}, 2), floats({1, 40, 2, 16}, 2), floats({1, 40, 2, 8}, 2)}});
    CHECK(trial.compare() > 0);
    trial.pack({17, 20, -3}, 24);
    CHECK(trial.compare() > 0);
  }

  TEST_CASE("it agrees with the fp64 reference on heads as wide as real models'") {
    for (Index const width : {64, 128}) {
      auto const kv = floats({1, 136, 1, width}, 2);
      Trial const trial({"attention", "{causal: true}", {floats({1, 136, 2, width}, 2), kv, kv}});
      cuda::FusedAttention attention(cuda::cudnn());
      check_close(trial.fused(attention).outputs[0],
                  reference("attention", trial.node.site, trial.node.inputs)[0],
                  tolerance(DType::bf16));
      trial.compare();
    }
  }

  TEST_CASE("its backward pass takes as many heads at a time as fit") {
    Trial const trial({"attention", "{causal: true}", heads(4, 9, 4, 2)});
    CHECK(trial.compare(room_for(3)) == 1 + 8);
    CHECK(trial.compare(room_for(13)) == 1 + 2);
  }

  TEST_CASE("rows too long for that go in bands of queries") {
    for (auto const* options : {"{causal: true}", "{causal: true, window: 20}", "{}"}) {
      INFO(options);
      CHECK(Trial({"attention", options, heads(1, 135, 2, 1)}).compare(room_for(2)) == 1 + 2);
    }
  }

  TEST_CASE("it takes any key mask, even one that hides a whole row") {
    auto inputs = heads(4, 5, 2, 2);
    inputs.push_back(ints({4, 5}, {1, 1, 1, 0, 0, 0, 0, 1, 1, 1, 1, 0, 1, 0, 1, 0, 0, 0, 0, 0}));
    Trial({"attention", "{}", inputs}).compare();
    Trial({"attention", "{dropout: 0.3}", inputs}).compare(room_for(4));
  }

  TEST_CASE("it draws Keel's dropout masks, in any tiles") {
    Trial const trial({"attention", "{causal: true, dropout: 0.3}", heads(2, 24, 2, 2)});
    CHECK(trial.compare() == 2);
    CHECK(trial.compare(room_for(2)) == 2 + 4);
  }

  TEST_CASE("packed documents go as sequences of uneven lengths") {
    for (auto const* options : {"{causal: true, dropout: 0.2}", "{causal: true, window: 4}"}) {
      INFO(options);
      Trial trial({"attention", options, heads(1, 40, 4, 2)});
      trial.pack({11, -2, 1, 19, 4, 2, -1}, 24);
      CHECK(trial.compare({.staged_bytes = 2 * 2 * 4 * 3 * 128 * 8 * 2}) == 2 * 3);
    }
    auto inputs = heads(1, 20, 2, 2);
    inputs.push_back(ints({1, 20}, {1, 1, 0, 1, 1, 1, 0}));
    Trial masked({"attention", "{dropout: 0.2}", inputs});
    masked.pack({9, 8, -3}, 16);
    masked.compare(room_for(16));
    Trial banded({"attention", "{causal: true}", heads(1, 145, 1, 1)});
    banded.pack({10, 135}, 140);
    banded.compare(room_for(1));
  }

  TEST_CASE("documents of like lengths share tiles") {
    Trial trial({"attention", "{causal: true, window: 9}", heads(1, 480, 1, 1)});
    trial.pack({5, 130, 3, -2, 7, 257, 6, 40, 2, 9, 4, 15}, 300);
    // There is room for one document of 300, two of 256 or four of 128.
    CHECK(trial.compare({.staged_bytes = 512 * 4 * 2 * 8 * 2}) == 2 * 4);
  }

  TEST_CASE("two-sided rows of 64 tokens are padded, since Hopper's kernel can give NaN") {
    Trial({"attention", "{}", heads(1, 64, 1, 1)}).compare();
  }

  TEST_CASE("a cache's keys give the same result in parts") {
    auto inputs = heads(1, 150, 4, 2);
    inputs[0] = floats({1, 1, 4, 8}, 2);
    auto const node = build({"attention", "{}", inputs}, DType::f32)[0];
    auto call = forward_call(node);
    auto const expected = run(call);
    call.inputs.push_back(ints({1, 1, place_fields}, {0, 149, 149, 149, 0}));
    call.scratch_bytes = scratch_bytes;
    call.kernel = [](Launch launch) {
      auto const* const place = static_cast<Place const*>(launch.inputs.back().data);
      launch.inputs = launch.inputs.first(3);
      auto problem = attention_of(launch);
      problem.visibility = {.causal = true, .places = place, .cached = true};
      portable::attention_forward(launch, problem);
    };
    auto const seen = run(call);
    for (int const i : {0, 1}) check_close(seen[i], expected[i], tolerance(DType::f32));
  }

  TEST_CASE("a context rank's queries meet the keys one stripe at a time") {
    for (auto const* options :
         {"{causal: true}", "{causal: true, window: 8}", "{causal: true, window: 2}", "{}"}) {
      for (int stripe = 0; stripe < 3; ++stripe) {
        INFO(options, ", stripe ", stripe);
        Trial trial({"attention", options, heads(1, 42, 4, 2)});
        trial.pack({11, -2, 1, 19, 4, 2, -3}, 24);
        trial.deal(stripe, 3);
        trial.compare({.staged_bytes = 3 * 2 * 4 * 3 * 128 * 8 * 2});
      }
    }
    Trial banded({"attention", "{causal: true, window: 101}", heads(1, 280, 1, 1)});
    banded.pack({9, 271}, 272);
    banded.deal(0, 2);
    CHECK(banded.compare(room_for(1)) == 2 + 2 * (2 + 1));
  }

  TEST_CASE("`fast` agrees without dropout, and with it has one mask for both passes") {
    Trial trial({"attention", "{causal: true, dropout: 0.5}", heads(2, 24, 2, 2)});
    trial.variant = fused::fast;
    cuda::FusedAttention attention(cuda::cudnn());
    auto const seen = trial.fused(attention);
    // The output is linear in the values, so these are equal only if the masks are.
    double const through_outputs = dot(seen.outputs[0], seen.d_out);
    double const through_values = dot(trial.node.inputs[2], seen.gradients[2]);
    CHECK(std::abs(through_outputs - through_values) <
          tolerance(DType::bf16) * norm(seen.outputs[0]));
    ++trial.step.step;
    CHECK(distance(trial.fused(attention).outputs[0], seen.outputs[0]) > norm(seen.outputs[0]) / 2);
    trial.step.training = false;
    CHECK(trial.compare(room_for(1)) == 2);
  }
}

// These make the library fail, which tools/gpu-bundle's check would take for a real fall back.
TEST_SUITE("cuda_fallbacks") {
  TEST_CASE("the portable kernels get what cuDNN cannot do, or does wrong") {
    Trial trial({"attention", "{causal: true}", heads(1, 9, 2, 2)});
    Watched library;
    SUBCASE("fp32") { trial = Trial({"attention", "{}", heads(1, 9, 2, 2)}, DType::f32); }
    SUBCASE("the plan's choice") { trial.variant = fused::portable; }
    SUBCASE("a refusal") { library.refused_heads = 2; }
    SUBCASE("a wrong result") { library.wrong_gradients = true; }
    cuda::FusedAttention attention(library);
    trial.both_passes([&](Launch const& launch, Attention const& problem, bool backward) {
      CHECK_FALSE(attention.run(launch, problem, backward));
    });
  }

  TEST_CASE("no other kernel stands in for one that has its own dropout masks") {
    Trial trial({"attention", "{dropout: 0.1}", heads(1, 9, 2, 2)});
    trial.variant = fused::fast;
    Watched library;
    library.refused_heads = 2;
    cuda::FusedAttention attention(library);
    CHECK_THROWS_AS(trial.fused(attention), std::runtime_error);
  }
}

}  // namespace keel::test
