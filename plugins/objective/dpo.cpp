#include <keel/plugin.hpp>

#include "preferences.hpp"

namespace keel::objectives {
namespace {

struct Answers {
  Formula chosen;  // the log-probability under the policy, less that under the reference
  Formula rejected;
  Formula chosen_log_probability;
};

Formula loss_of(std::string const& type, Answers const& answers, LossBuilder& loss) {
  auto const beta = loss.options()["beta"].number();
  auto const smoothing = loss.options()["label_smoothing"].number();
  auto const [chosen, rejected, log_probability] = answers;
  auto const margin = [&] { return beta * (answers.chosen - answers.rejected); };
  auto const margin_per_token = [&] {
    auto const first = per_token(answers.chosen, loss.input("chosen_tokens"));
    return first - per_token(answers.rejected, loss.input("rejected_tokens"));
  };
  if (type == "sigmoid") return -log_sigmoid(margin());
  if (type == "hinge") return apply("relu", 1 - margin());
  if (type == "ipo") return apply("square", margin_per_token() - 1 / (2 * beta));
  if (type == "sigmoid_norm") return -log_sigmoid(beta * margin_per_token());
  if (type == "robust")
    return 1 / (1 - 2 * smoothing) *
           (smoothing * log_sigmoid(-margin()) - (1 - smoothing) * log_sigmoid(margin()));
  if (type == "apo_zero") return sigmoid(-beta * chosen) + sigmoid(beta * rejected);
  if (type == "apo_down") return sigmoid(beta * chosen) + sigmoid(-margin());
  if (type == "bco_pair") return -log_sigmoid(beta * chosen) - log_sigmoid(-beta * rejected);
  if (type == "nca_pair")
    return -log_sigmoid(beta * chosen) -
           0.5 * (log_sigmoid(-beta * chosen) + log_sigmoid(-beta * rejected));
  if (type == "sppo_hard")
    return apply("square", chosen - 0.5 / beta) + apply("square", rejected + 0.5 / beta);
  return per_token(-log_probability, loss.batch_mean(loss.input("chosen_tokens")));  // sft
}

/// The entropy is that of both answers' tokens, and the accuracy that of the chosen one's.
void report_tokens(LossBuilder& loss, Count const& answers) {
  auto const& graph = loss.graph();
  auto const groups = std::ranges::find(graph.inputs, InputRole::groups, &Input::role)->tensor;
  loss.report({"entropy", {{loss.apply("entropy", {graph.logits}), answers}}});
  auto const hits = loss.apply("correct", {graph.logits, answers.marks});
  auto const chosen_hits =
      loss.entries(loss.apply("sum_tokens", {hits, groups}, {{"groups", 2}}))[0];
  loss.report({.name = "mean_token_accuracy",
               .means = {{chosen_hits.tensor}, {(1 * loss.input("chosen_tokens")).tensor}},
               .better = Better::higher,
               .combine = [](std::vector<double> const& means) { return means[0] / means[1]; }});
}

void dpo_loss(LossBuilder& loss) {
  auto const& options = loss.options();
  auto const& types = options["loss"].items();
  auto const weights = options["loss_weights"].is_null() ? Value::List(types.size(), 1)
                                                         : options["loss_weights"].items();
  if (types.empty() || weights.size() != types.size())
    throw InputError("`loss` has to name some losses, and `loss_weights` one number for each.");
  if (options["label_smoothing"].number() > 0 && std::ranges::count(types, Value("robust")) == 0)
    throw InputError(
        "only the loss `robust` takes a label_smoothing. Choose it, or leave that out.");

  auto const counted = loss.term().count;
  auto const sums = log_probabilities(loss, 2);
  auto const policy = loss.entries(sums);
  auto const reference = loss.entries(loss.reference(sums));
  Answers const answers{policy[0] - reference[0], policy[1] - reference[1], policy[0]};
  auto total = weights[0].number() * loss_of(types[0].text(), answers, loss);
  for (std::size_t i = 1; i < types.size(); ++i)
    total = total + weights[i].number() * loss_of(types[i].text(), answers, loss);
  loss.minimize(total);
  auto const beta = options["beta"].number();
  report_pair(loss, beta * answers.chosen, beta * answers.rejected, policy[0], policy[1]);
  if (loss.graph().logits >= 0) report_tokens(loss, counted);
}

}  // namespace
}  // namespace keel::objectives

KEEL_PLUGIN(registry) {
  using namespace keel;
  using namespace keel::objectives;
  registry.add(ObjectiveDef{
      .name = "dpo",
      .summary = "Direct preference optimization, on pairs of a chosen and a rejected answer.",
      .options = {beta_option("The higher, the nearer the model stays to its reference."),
                  {.name = "loss",
                   .type = OptionType::texts,
                   .fallback = Value::list({"sigmoid"}),
                   .help = "TRL's loss_type; a list is summed.",
                   .choices = {"sigmoid", "hinge", "ipo", "sigmoid_norm", "robust", "apo_zero",
                               "apo_down", "bco_pair", "nca_pair", "sppo_hard", "sft"}},
                  {"loss_weights", OptionType::numbers, {}, "One for each loss. Default: 1."},
                  {.name = "label_smoothing",
                   .type = OptionType::number,
                   .fallback = 0.0,
                   .help = "For `robust`: the share of pairs that are the wrong way round.",
                   .min = 0,
                   .max = 0.499},
                  reference_option(),
                  dropout_option()},
      .task = "causal_lm",
      .models = {"reference"},
      .read = read_pair,
      .fields = pair_fields(),
      .documents = 2,
      .loss = dpo_loss,
      .rate = preference_rate});
}
