#include <keel/plugin.hpp>

#include "preferences.hpp"

namespace keel::objectives {
namespace {

void simpo_loss(LossBuilder& loss) {
  auto const beta = loss.options()["beta"].number();
  auto const gamma = loss.options()["gamma"].number();
  auto const sums = loss.entries(log_probabilities(loss, 2));
  auto const chosen = per_token(sums[0], loss.input("chosen_tokens"));
  auto const rejected = per_token(sums[1], loss.input("rejected_tokens"));
  loss.minimize(-log_sigmoid(beta * (chosen - rejected) - gamma));
  report_pair(loss, beta * chosen, beta * rejected, chosen, rejected);
}

}  // namespace
}  // namespace keel::objectives

KEEL_PLUGIN(registry) {
  using namespace keel;
  using namespace keel::objectives;
  registry.add(ObjectiveDef{
      .name = "simpo",
      .summary = "Prefers the answer with the higher mean log-probability, without a reference.",
      .options = {beta_option("Turns a mean log-probability into a reward."),
                  {"gamma", OptionType::number, 0.5, "The margin of rewards to aim for."},
                  dropout_option()},
      .task = "causal_lm",
      .read = read_pair,
      .fields = pair_fields(),
      .documents = 2,
      .loss = simpo_loss,
      .rate = preference_rate});
}
