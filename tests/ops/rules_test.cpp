#include <doctest/doctest.h>

#include "../kernels/harness.hpp"
#include "../support/refusal.hpp"

using namespace keel;
using namespace keel::test;

namespace {

void check_refused(OpCase const& node, std::string const& words) {
  INFO(node.op, " ", node.options);
  test::check_refused([&] { build(node, DType::f32); }, words);
}

}  // namespace

TEST_SUITE("ops") {
  TEST_CASE("no op mixes the examples of a batch") {
    auto const x = floats({2, 2, 2}, 2);
    for (auto const* op : {"split", "concat", "select"})
      check_refused({op, "{axis: 0}", {x}}, "is the batch");
    check_refused({"mean", "{axes: -3}", {x}}, "is the batch");
    check_refused({"reshape", "{shape: [4, 2]}", {x}}, "batch must stay");
    check_refused({"add", "{}", {x, floats({2, 2}, 1)}}, "batch would not be the first");
    check_refused({"multiply", "{}", {x, floats({2, 2, 2}, 0)}}, "from one example");
    check_refused({"matmul", "{transpose_b: true}", {floats({2, 3}, 1), floats({2, 3}, 1)}},
                  "mix the examples");
    check_refused({"layer_norm", "{}", {floats({2}, 1)}}, "no features");
  }

  TEST_CASE("a misuse is refused with its shapes") {
    auto const x = floats({2, 5, 6}, 2);
    auto const ids = ints({2, 5}, {0});
    auto const q = floats({2, 5, 6, 4}, 2);
    auto const kv = floats({2, 5, 4, 4}, 2);
    check_refused({"linear", "{}", {x}}, "needs 'features'");
    check_refused({"linear", "{features: 3, bias: 1}", {x}}, "true, false or");
    check_refused({"linear", "{features: 3}", {ids}}, "but is int32");
    check_refused({"add", "{}", {x, floats({5}, 0)}}, "[2, 5, 6] and [5]");
    check_refused({"matmul", "{}", {x, floats({5, 3}, 0)}}, "[2, 5, 6] by [5, 3]");
    check_refused({"reshape", "{shape: [2, 7, -1]}", {x}}, "numbers of elements differ");
    check_refused({"split", "{parts: 4}", {x}}, "6 / 4 is not whole");
    check_refused({"split", "{sizes: [2, 2]}", {x}}, "add up to 6");
    check_refused({"concat", "{}", {x, floats({2, 4, 6}, 2)}}, "cannot join");
    check_refused({"select", "{index: 5}", {x}}, "no index 5");
    check_refused({"sum", "{axes: [2, -1]}", {x}}, "twice");
    check_refused({"constant", "{value: [1, 2], shape: 3}", {}}, "has 2 numbers");
    check_refused({"embedding", "{rows: 3, features: 2}", {x}}, "must be int32");
    check_refused({"embedding", "{rows: 3, features: 2, padding_row: 3}", {ids}}, "only 3 rows");
    check_refused({"position_embedding", "{rows: 4, features: 2}", {ids}}, "only 4 positions");
    check_refused({"attention", "{}", {x, x, x}}, "features: [heads, head_dim]");
    check_refused({"attention", "{}", {q, kv, kv}}, "6 / 4 is not whole");
    check_refused({"attention", "{}", {q, q, q, ints({2, 4}, {1})}}, "mask must have shape [2, 5]");
    check_refused({"rope", "{}", {floats({2, 5, 2, 3}, 2)}}, "even head_dim");
    check_refused({"cross_entropy", "{}", {x, ints({2}, {0})}}, "labels must have shape [2, 5]");
    check_refused({"mse", "{}", {x, q}}, "target must have shape");
  }

  TEST_CASE("products count 2mnk, and causal attention half") {
    auto const flops = [](OpCase const& one) {
      auto const node = build(one, DType::f32)[0];
      return node.op->flops(node.site);
    };
    auto const q = floats({2, 5, 3, 4}, 2);
    CHECK(flops({"linear", "{features: 7}", {q}}) == 2 * 10 * 12 * 7);
    CHECK(flops({"attention", "{}", {q, q, q}}) == 4 * 2 * 3 * 5 * 5 * 4);
    CHECK(flops({"attention", "{causal: true}", {q, q, q}}) == 2 * 2 * 3 * 5 * 5 * 4);
    // A band two keys wide, less the corner that the first queries lack.
    CHECK(flops({"attention", "{causal: true, window: 2}", {q, q, q}}) ==
          doctest::Approx(4 * 2 * 3 * (5 * 2 - 2) * 4));
    CHECK(flops({"attention", "{window: 9}", {q, q, q}}) == 4 * 2 * 3 * 5 * 5 * 4);
  }
}
