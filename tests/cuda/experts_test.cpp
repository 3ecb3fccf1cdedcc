#include <doctest/doctest.h>

#include "../kernels/reference.hpp"
#include "expert_cases.hpp"

namespace keel::test {
namespace {

/// The same call with operands off by one element, which a batch of products cannot take.
Arrays one_expert_at_a_time(KernelCall call) {
  call.shift = 1;
  return run(call);
}

void check_alike(KernelCall const& call, double share) {
  auto const expected = one_expert_at_a_time(call);
  auto const seen = run(call);
  for (std::size_t i = 0; i < seen.size(); ++i) check_close(seen[i], expected[i], share);
}

}  // namespace

TEST_SUITE("cuda.experts") {
  TEST_CASE("experts in tiles agree with the reference, and with one expert at a time") {
    for (int variant = 0; variant < 5; ++variant) {
      CAPTURE(variant);
      auto const precision = variant == 4 ? DType::f32 : DType::bf16;
      auto const node =
          uneven_experts(variant == 0 ? 1 : 70, variant % 2 == 0, variant / 2 > 0, precision);
      auto const outputs = run(forward_call(node));
      check_close(outputs[0], reference(node.op->name, node.site, node.inputs)[0],
                  tolerance(precision));
      for (auto const& gradient : node.op->gradients(node.site)) {
        INFO(gradient.kernel);
        auto call = gradient_call(node, gradient, outputs, {random_array(outputs[0].type, 9)});
        call.accumulate = gradient.accumulates && variant % 4 < 2;
        check_alike(call, tolerance(precision));
      }
    }
  }
}

}  // namespace keel::test
