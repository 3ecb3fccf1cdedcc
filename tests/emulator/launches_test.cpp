// What single kernels launch, which only the emulator can count.

#include <doctest/doctest.h>

#include <emulator.hpp>

#include "../cuda/expert_cases.hpp"
#include "../doubles/doubles.hpp"
#include "../support/kernel_runner.hpp"
#include "../support/trainer.hpp"
#include "device/runtime.hpp"
#include "kernels/attention.hpp"

namespace keel::test {
namespace {

/// Once the libraries have had their trials.
KernelChoice counted(KernelCall call, std::string const& variant) {
  KernelChoice seen;
  call.kernel = [&, kernel = call.kernel](Launch launch) {
    launch.variant = variant;
    kernel(launch);
    int const enqueued = doubles::gpu_controls().enqueued;
    int const waits = doubles::synchronizations();
    kernel(launch);
    seen.launches = doubles::gpu_controls().enqueued - enqueued;
    seen.host_waits = doubles::synchronizations() - waits;
  };
  run(call);
  return seen;
}

/// Calls check(what the plan counts, what is launched) for each of a node's kernels.
template <class Check>
void compare_with_plan(Primitive const& node, Check const& check) {
  auto const compare = [&](KernelCall const& call, ChoiceRule const& choose) {
    auto const planned = choose(node.site, this_target());
    auto const seen = counted(call, planned.variant);
    CHECK(seen.host_waits == planned.host_waits);
    check(planned.launches, seen.launches);
  };
  compare(forward_call(node), node.op->kernel.choose);
  auto const outputs = run(forward_call(node));
  for (auto const& gradient : node.op->gradients(node.site)) {
    compare(gradient_call(node, gradient, outputs, {random_array(outputs[0].type, 9)}),
            gradient.choose);
  }
}

}  // namespace

TEST_SUITE("cuda_launches") {
  TEST_CASE("32 unevenly loaded experts launch no more than the plan counts") {
    Index launches = 0;
    compare_with_plan(uneven_experts(256, true, false, DType::bf16),
                      [&](Index planned, Index seen) {
                        CHECK(seen <= planned);
                        launches += seen;
                      });
    CHECK(3 * launches <= 60);
  }

  TEST_CASE("attention launches what the plan counts") {
    auto const x = floats({2, 9, 2, 8}, 2);
    for (auto const& one : {OpCase{"attention", "{causal: true}", {x, x, x}},
                            OpCase{"attention", "{dropout: 0.1}", {x, x, x, ints({2, 9}, {1, 0})}},
                            OpCase{"attention", "{scale: 0}", {x, x, x}}}) {
      INFO(one.options);
      compare_with_plan(build(one, DType::bf16)[0],
                        [](Index planned, Index seen) { CHECK(seen == planned); });
    }
  }

  TEST_CASE("one token's attention to a long cache fills the GPU") {
    Attention const problem{.batch = 1,
                            .queries = 1,
                            .keys = 4096,
                            .heads = 32,
                            .kv_heads = 8,
                            .head_dim = 128,
                            .visibility = {.cached = true}};
    Index blocks = 0;
    emulator::interceptor = [&](emulator::Grid const& grid, emulator::ThreadBody const&) {
      blocks = std::max(blocks, grid.blocks);
    };
    run({.kernel = [&](Launch const& launch) { portable::attention_forward(launch, problem); },
         .scratch_bytes = 4 << 20});
    emulator::interceptor = {};
    CHECK(blocks >= 264);
  }

  TEST_CASE("Muon's products take the tensor cores in a 16-bit run, and only then") {
    auto const& muon = shared_catalog()->optimizers.at("muon");
    auto attrs = Value::map({{"lr_ratio", 1.0}, {"weight_decay", 0.0}, {"sparse", false}});
    for (auto const& option : muon.options) attrs = attrs.with(option.name, option.fallback);
    for (DType const precision : {DType::f32, DType::bf16}) {
      KernelRunner runner;
      runner.attrs = attrs;
      runner.step.precision = precision;
      auto const matrix = [&] { return runner.tensor(DType::f32, {4, 4}, {1, 2}); };
      runner.run(muon.update, {matrix()}, {matrix(), matrix()}, 8 << 20);
      CHECK(doubles::cublas().last_was_tf32 == (precision != DType::f32));
    }
  }
}

}  // namespace keel::test
