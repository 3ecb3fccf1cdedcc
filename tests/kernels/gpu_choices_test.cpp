// What a plan for a GPU chooses and counts, which any build can work out.

#include <doctest/doctest.h>

#include <algorithm>
#include <utility>

#include "array.hpp"
#include "ops/fused_attention.hpp"

namespace keel::test {
namespace {

constexpr Target h100{.kind = Target::Kind::cuda};

constexpr fused::Problem llama_8b{.batch = 1,
                                  .queries = 8192,
                                  .keys = 8192,
                                  .heads = 32,
                                  .kv_heads = 8,
                                  .head_dim = 128,
                                  .causal = true,
                                  .backward = true};

std::string why_slow(fused::Problem const& problem, int architecture, int cudnn = h100.cudnn) {
  return fused::choose(problem, {.architecture = architecture, .cudnn = cudnn}).slow_because;
}

/// How many calls cuDNN gets for a row of these documents, which must all fit their tiles.
Index calls_for(std::vector<Index> const& falling_lengths) {
  auto problem = llama_8b;
  problem.longest_document = problem.keys;
  std::vector<Index> longer;
  for (int i = 0; i < document_classes; ++i) {
    longer.push_back(std::ranges::count_if(
        falling_lengths, [&](Index length) { return length > document_class(i); }));
  }
  Index calls = 0;
  for (auto const& group : fused::groups_of(problem, std::ssize(falling_lengths), longer)) {
    CHECK(group.tiling.keys >= falling_lengths[group.first_sequence]);
    CHECK(fused::ScratchLayout(group.problem, group.tiling).bytes <= fused::scratch_bytes(problem));
    calls += problem.kv_heads / group.tiling.kv_heads;
  }
  return calls;
}

OpSite expert_site(Index tokens, Index experts, Index active, Index in, Index out) {
  return {{{DType::bf16, {1, tokens, in}, 2},
           {DType::bf16, {experts, out, in}},
           {DType::i32, {1, tokens, active}, 2}},
          {{DType::bf16, {1, tokens, active, out}, 2}},
          Value::map({})};
}

}  // namespace

TEST_SUITE("kernels.gpu_choices") {
  TEST_CASE("the plan knows where cuDNN is refused") {
    auto gemma = llama_8b;
    gemma.head_dim = 256;
    auto bert = llama_8b;
    bert.queries = bert.keys = 512;
    bert.dropout = 0.1;
    for (int const architecture : {80, 89, 90, 100, 120})
      CHECK(why_slow(llama_8b, architecture) == "");
    CHECK(why_slow(gemma, 90) == "");
    CHECK(why_slow(gemma, 89) == "its heads are 256 wide, and cuDNN takes up to 128 on sm_89");
    CHECK(why_slow(gemma, 100) != "");
    CHECK(why_slow(gemma, 100, 92300) == "");
    CHECK(why_slow(bert, 90) == "");
    CHECK(why_slow(bert, 103) == "on Blackwell cuDNN cannot repeat its bits with dropout");
    bert.repeatable = false;
    CHECK(why_slow(bert, 103) == "");
    CHECK(why_slow(llama_8b, 100, 91700) != "");
    CHECK(why_slow(llama_8b, 90, 91102) == "this cuDNN is older than 9.12");
    CHECK(why_slow(llama_8b, 90, 0) == "this build has no cuDNN front end");
  }

  TEST_CASE("cuDNN gets no scale that would turn its mask into NaN") {
    auto problem = llama_8b;
    for (double const scale : {0.0, -0.3}) {
      problem.scale = scale;
      CHECK(fused::choose(problem, h100).variant == fused::portable);
    }
  }

  TEST_CASE("two-sided attention never has its keys end half way through cuDNN's tile") {
    auto problem = llama_8b;
    problem.causal = false;
    for (Index const keys : {64, 150, 192, 320}) {
      for (bool const masked : {false, true}) {
        problem.queries = problem.keys = keys;
        problem.masked = masked;
        CHECK(fused::tiling_of(problem).keys % 128 != 64);
      }
    }
  }

  TEST_CASE("short documents share tiles, even beside a long one") {
    CHECK(calls_for({8192}) == 8);
    CHECK(calls_for(std::vector<Index>(16, 512)) == 2);
    std::vector<Index> chats(44, 90);
    chats[0] = 4000;
    chats[1] = 300;
    CHECK(calls_for(chats) <= 4);
  }

  TEST_CASE("three products of 32 experts and their gradients take at most 60 launches") {
    auto const& op = builtins().ops.at("grouped_linear");
    auto const site = expert_site(8192, 32, 8, 1024, 512);
    auto launches = op.kernel.choose(site, h100).launches;
    for (auto const& gradient : op.gradients(site))
      launches += gradient.choose(site, h100).launches;
    CHECK(3 * launches <= 60);
    CHECK(op.kernel.choose(site, h100).host_waits == 0);
  }

  TEST_CASE("the experts' scratch is enough for fewer tokens, as packing leaves") {
    auto const& op = builtins().ops.at("grouped_linear");
    auto rules = std::vector{op.scratch};
    for (auto const& gradient : op.gradients(expert_site(1, 1, 1, 8, 8)))
      rules.push_back(gradient.scratch);
    for (auto const& rule : rules) {
      Index before = 0;
      for (Index tokens = 1; tokens < 100'000; tokens += 1 + tokens / 7) {
        auto const bytes = rule(expert_site(tokens, 32, 8, 2048, 768), h100);
        CHECK(std::exchange(before, bytes) <= bytes);
      }
    }
  }
}

}  // namespace keel::test
