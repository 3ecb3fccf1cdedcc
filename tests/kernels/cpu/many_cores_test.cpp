#include <doctest/doctest.h>

#include <keel/gemm.hpp>

#include "../../plan/planning.hpp"
#include "../../support/temp_dir.hpp"
#include "kernels/cpu/attention_work.hpp"
#include "kernels/vendor.hpp"

namespace keel::test {
namespace {

constexpr int threads = 64;

/// A row for each token.
struct AsMatrix {
  explicit AsMatrix(TensorRef const& tensor) {
    auto const& shape = tensor.type.shape;
    rows = elements({shape.begin(), shape.begin() + tensor.type.leading});
    columns = elements(shape) / rows;
  }
  std::int64_t rows, columns;
};

Gemm product_of(Signature const& linear) {
  AsMatrix const first(linear.inputs[0]);
  if (linear.kernel == "linear.weight_gradient") {
    return {first.columns, AsMatrix(linear.inputs[1]).columns, first.rows, {.transposed = true}};
  }
  return {first.rows, AsMatrix(linear.outputs[0]).columns, first.columns};
}

std::int64_t attention_shares(Signature signature) {
  static std::byte somewhere;
  for (auto& input : signature.inputs) input.data = &somewhere;
  Launch const launch{
      .inputs = signature.inputs, .outputs = signature.outputs, .attrs = signature.attrs};
  bool const backward = signature.kernel != "attention";
  auto const problem = backward ? attention_gradient_of(launch) : attention_of(launch);
  return std::ssize(attention_tasks(problem, cpu::passages_of(problem), backward, threads)) *
         problem.heads;
}

/// Kernels that loop over rows or elements are not asked, and count as one thread's work.
bool keeps_all_busy(Signature const& signature) {
  if (signature.kernel.starts_with("attention")) return attention_shares(signature) >= threads;
  return signature.kernel.starts_with("linear") &&
         cpu::packed_gemm_threads(product_of(signature), threads) == threads;
}

}  // namespace

TEST_SUITE("kernels.many_cores") {
  TEST_CASE("99% of SmolLM2-135M's FLOPs are in kernels that give each of 64 threads a share") {
    auto job = job_of({.spec = read_file(source_dir() / "configs/smollm2-135m.yaml")}, 1);
    job.target.threads = threads;
    auto const plan = Compiler(job).program(0).plan();
    double all = 0;
    double shared = 0;
    for (auto const& instruction : plan.instructions) {
      auto const* const call = std::get_if<Call>(&instruction.action);
      if (call == nullptr) continue;
      all += call->signature->flops;
      if (keeps_all_busy(*call->signature)) shared += call->signature->flops;
    }
    CHECK(shared / all >= 0.99);
  }
}

}  // namespace keel::test
