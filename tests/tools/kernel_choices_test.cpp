#include <doctest/doctest.h>

#include "../support/command.hpp"
#include "../support/temp_dir.hpp"

namespace keel::test {
namespace {

/// What `keel plan` prints for one layer of GPT-2 124M in bf16.
std::string plan_with(std::vector<std::string> words, char const* device = "cuda") {
  words.insert(words.begin(), {"plan", source_dir() / "configs/gpt2-124m.yaml", "--device", device,
                               "model.with.layers=1"});
  auto const result = run_keel(words);
  REQUIRE_MESSAGE(result.status == 0, result.err);
  return result.out;
}

}  // namespace

TEST_SUITE("command.kernel_choices") {
  TEST_CASE("a GPU's plan keeps attention with dropout on cuDNN, in both passes") {
    auto const plan = plan_with({"model.with.dropout=0.1"});
    CHECK(occurrences(plan, "cudnn       h.0.attn.attend") == 2);
    CHECK(occurrences(plan, "warning") == 0);
  }

  TEST_CASE("it names a slow node once, with the reason and the remedy") {
    CHECK(occurrences(plan_with({"train.precision=fp32"}),
                      "h.0.attn.attend takes a slow kernel, because cuDNN has no fp32 attention. "
                      "Set train.precision: bf16.") == 1);
    CHECK(occurrences(plan_with({"train.precision=fp32"}, "cpu"), "slow kernel") == 0);
  }

  TEST_CASE("`fast` is the remedy for dropout on very long rows, and says what it gives up") {
    std::vector<std::string> words = {"model.with.dropout=0.1", "model.with.positions=32768",
                                      "data.seq_len=32768"};
    CHECK(occurrences(plan_with(words), "Set train.attention: fast") == 1);
    words.emplace_back("train.attention=fast");
    auto const plan = plan_with(words);
    CHECK(occurrences(plan, "slow kernel") == 0);
    CHECK(occurrences(plan, "bits do not repeat") == 1);
  }
}

}  // namespace keel::test
