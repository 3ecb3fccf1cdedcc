#include "plan/draw.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <keel/random.hpp>
#include <numeric>

#include "../../support/kernel_runner.hpp"
#include "kernels/step/step.hpp"
#include "spec/catalog.hpp"

namespace keel::test {
namespace {

std::vector<Drawn> draw_each(std::vector<double> const& logits, std::vector<Draw> const& draws,
                             DType dtype = DType::f32) {
  Catalog catalog;
  add_draw_kernel(catalog);
  std::vector<double> all;
  std::vector<double> words;
  for (auto const& draw : draws) {
    all.insert(all.end(), logits.begin(), logits.end());
    for (auto const word : std::bit_cast<std::array<std::int32_t, 6>>(draw)) words.push_back(word);
  }
  KernelRunner runner;
  auto const rows = std::ssize(draws);
  auto const out = runner.tensor(DType::i32, {rows, 2});
  runner.run(catalog.kernels.at(draw_kernel),
             {runner.tensor(dtype, {rows, std::ssize(logits)}, all),
              runner.tensor(DType::i32, {rows, 6}, words)},
             {out}, 4 * std::ssize(all));
  auto const read = runner.read(out);
  std::vector<Drawn> drawn;
  for (std::size_t i = 0; i < read.size(); i += 2) {
    drawn.push_back({static_cast<std::int32_t>(read[i]),
                     std::bit_cast<float>(static_cast<std::int32_t>(read[i + 1]))});
  }
  return drawn;
}

/// By sorting, in fp64.
std::vector<double> chances_by(std::vector<double> const& logits, Draw const& rule) {
  std::vector<int> order(rule.vocabulary);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](int id) { return logits[id]; });
  if (rule.top_k > 0) order.resize(rule.top_k);
  auto const weight = [&](int id) {
    return std::exp((logits[id] - logits[order[0]]) * rule.inverse_temperature);
  };
  double all = 0;
  for (int const id : order) all += weight(id);
  std::vector<double> chances(logits.size());
  double kept = 0;
  for (int const id : order) {
    if (kept < rule.top_p * all) kept += chances[id] = weight(id);
  }
  for (double& chance : chances) chance /= kept;
  return chances;
}

}  // namespace

TEST_SUITE("kernels.draw") {
  TEST_CASE(
      "a token is drawn by its tempered chance among the top k and p, with ties to the first") {
    // In quarters, so that many tie, and that 16 bits hold them.
    std::vector<double> logits(1301);
    for (std::size_t i = 0; i < logits.size(); ++i)
      logits[i] = std::round(8 * RandomStream(1, 0, 0).normal(i)) / 4;
    logits[700] = logits[20] = 8;
    logits[5] = -INFINITY;
    logits[1299] = 9;
    double total = 0;
    for (double const logit : logits) total += std::exp(logit);
    for (Draw rule : {Draw{0, 1, 1301}, Draw{0, 0.5F, 1290, 40}, Draw{0, 1e30F, 1290, 1},
                      Draw{0, 0.7F, 1290, 0, 0.6F}, Draw{0, 3, 17}, Draw{0, 1, 1290, 0, 1e-30F},
                      Draw{0, 0.25F, 1301, 100, 0.9F}}) {
      auto const chances = chances_by(logits, rule);
      std::vector<Draw> draws;
      for (int i = 0; i <= 40; ++i) {
        rule.point = i == 40 ? 1 - 0x1p-53 : i / 40.0;
        draws.push_back(rule);
      }
      for (DType const dtype : {DType::f32, DType::bf16}) {
        auto const drawn = draw_each(logits, draws, dtype);
        for (std::size_t i = 0; i < draws.size(); ++i) {
          auto const [token, logprob] = drawn[i];
          REQUIRE(chances.at(token) > 0);
          double const before = std::accumulate(chances.begin(), chances.begin() + token, 0.0);
          CHECK(std::abs(std::clamp(draws[i].point, before, before + chances[token]) -
                         draws[i].point) < 1e-5);
          CHECK(logprob == doctest::Approx(logits[token] - std::log(total)).epsilon(1e-5));
        }
      }
    }
  }

  TEST_CASE("logits that are not finite give no token") {
    for (double const bad : {NAN, INFINITY})
      CHECK(draw_each({0, bad, 1}, {Draw{0.5, 1, 3}}).at(0).token == -1);
  }
}

}  // namespace keel::test
