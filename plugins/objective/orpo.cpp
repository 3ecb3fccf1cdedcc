#include <keel/plugin.hpp>

#include "preferences.hpp"

namespace keel::objectives {
namespace {

constexpr std::int32_t prompt_group = 2;

/// As in TRL, the cross-entropy covers the chosen answer's prompt too.
void read_with_prompt(ExampleBuilder& examples) {
  auto pair = marked_pair_in(examples);
  if (!pair) return;
  auto& chosen = pair->documents[0];
  auto const prompt = start_of(chosen);
  for (std::int64_t next = 1; next < prompt; ++next) {
    chosen.counted[next] = true;
    chosen.groups[next - 1] = prompt_group;
  }
  auto const prompt_tokens = static_cast<double>(std::ranges::count(chosen.groups, prompt_group));
  pair->add_to(examples, {{"nll_tokens", {prompt_tokens + pair->chosen_tokens}}});
}

void orpo_loss(LossBuilder& loss) {
  auto const beta = loss.options()["beta"].number();
  auto const sums = loss.entries(log_probabilities(loss, 3));
  auto const chosen = per_token(sums[0], loss.input("chosen_tokens"));
  auto const rejected = per_token(sums[1], loss.input("rejected_tokens"));
  auto const nll =
      per_token(-(sums[0] + sums[prompt_group]), loss.batch_mean(loss.input("nll_tokens")));
  auto const log_odds_of = [](Formula log_p) { return -apply("log_expm1", -log_p); };
  auto const log_odds = log_odds_of(chosen) - log_odds_of(rejected);
  auto const ratio = log_sigmoid(log_odds);
  loss.minimize(nll - beta * ratio);
  report_pair(loss, beta * chosen, beta * rejected, chosen, rejected);
  loss.report("nll_loss", nll, Better::lower);
  loss.report("log_odds_ratio", ratio, Better::higher);
  loss.report("log_odds_chosen", log_odds, Better::higher);
}

}  // namespace
}  // namespace keel::objectives

KEEL_PLUGIN(registry) {
  using namespace keel::objectives;
  registry.add(keel::ObjectiveDef{
      .name = "orpo",
      .summary = "Fine-tunes on the chosen answer, and raises its odds over the rejected one's.",
      .options = {beta_option("The weight of the odds ratio."), dropout_option()},
      .task = "causal_lm",
      .read = read_with_prompt,
      .fields = pair_fields(),
      .documents = 2,
      .loss = orpo_loss,
      .rate = preference_rate});
}
