#include <cmath>
#include <keel/plugin.hpp>
#include <keel/rollouts.hpp>

#include "preferences.hpp"

namespace keel::objectives {
namespace {

void read_prompt(ExampleBuilder& examples) {
  auto const& row = examples.row();
  if (!row.has("prompt")) examples.refuse_form(R"(a "prompt")");
  examples.add_prompt(holds_messages(row, "prompt") ? Value::list(messages_in(row, "prompt"))
                                                    : Value(row.text("prompt")));
}

RolloutSettings grpo_settings(Value const& options) {
  return {static_cast<int>(options["samples"].integer()), options["max_tokens"].integer(),
          options["temperature"].number()};
}

/// What the losses of a completion's tokens are divided by.
double divisor(Value const& options, double length, double completions, double all_tokens) {
  auto const& type = options["loss"];
  if (type == "grpo" || type == "sapo") return completions * length;
  if (type == "dr_grpo") return completions * options["max_tokens"].number();
  if (type == "luspo") return completions;
  return all_tokens;
}

void find_advantages(std::span<RolloutGroup> groups, Value const& options) {
  auto const& scale = options["scale_rewards"];
  auto const of_batch = spread_of_rewards(groups);
  for (auto& group : groups) {
    auto const own = spread_of_rewards({&group, 1});
    auto const unit = scale == "none" ? 1 : (scale == "batch" ? of_batch : own).deviation + 1e-4;
    for (auto& rollout : group.rollouts) {
      if (rollout.reward && !std::isnan(unit))
        rollout.advantage = (*rollout.reward - own.mean) / unit;
    }
  }
}

void weigh_rollouts(std::span<RolloutGroup> groups, Value const& options) {
  find_advantages(groups, options);
  double completions = 0;
  double tokens = 0;
  for (auto& group : groups) {
    for (auto& rollout : group.rollouts) {
      rollout.counted = rollout.finished || !options["mask_truncated_completions"].boolean();
      tokens += rollout.counted ? static_cast<double>(rollout.ids.size()) : 0;
      completions += 1;
    }
  }
  for (auto& group : groups) {
    for (auto& rollout : group.rollouts) {
      auto const length = rollout.ids.size();
      auto const& sampled = rollout.log_probabilities;
      // Keel takes the mean over the step's tokens.
      auto const weight = rollout.counted ? tokens / divisor(options, static_cast<double>(length),
                                                             completions, tokens)
                                          : 0;
      rollout.inputs = {{"advantages", std::vector(length, rollout.advantage)},
                        {"weights", std::vector(length, weight)},
                        {"sampled_log_probabilities", {sampled.begin(), sampled.end()}}};
    }
  }
}

Formula relu(Formula x) { return apply("relu", x); }
Formula is_positive(Formula x) { return apply("is_positive", x); }

TensorId tempered(LossBuilder& loss, TensorId logits) {
  auto const temperature = loss.options()["temperature"].number();
  return temperature == 1 ? logits : loss.apply("scale", {logits}, {{"factor", 1 / temperature}});
}

/// By the sampler's very ops, so that the two agree to the bit.
Formula log_probability(LossBuilder& loss, TensorId logits) {
  auto const labels = loss.term().count.marks;
  auto const terms = loss.apply("softmax_terms", {logits, labels});
  return -Formula{&loss, loss.apply("cross_entropy", {terms, labels})};
}

void report_per_token(LossBuilder& loss, char const* name, Formula value,
                      Better better = Better::unknown) {
  loss.report({name, {{value.tensor, loss.term().count}}, 1, better});
}

/// What each token gains, given its probability over the sampler's.
Formula surrogate(LossBuilder& loss, Formula policy, Formula ratio, Formula advantage) {
  auto const& options = loss.options();
  if (options["loss"] == "cispo") {
    constexpr double most = 5;
    return apply("stop_gradient", ratio - relu(ratio - most)) * advantage * policy;
  }
  if (options["loss"] == "sapo") {
    auto const sharpness = 1.05 - 0.05 * is_positive(advantage);
    return 4 * sigmoid(sharpness * (ratio - 1)) * apply("reciprocal", sharpness) * advantage;
  }
  // min(ratio × A, clip(ratio) × A) is the first of the two, less what lies beyond the clip.
  auto const low = options["epsilon"].number();
  auto const high = options["epsilon_high"].is_null() ? low : options["epsilon_high"].number();
  auto const below = relu(-advantage) * relu((1 - low) - ratio);
  auto const above = relu(advantage) * relu(ratio - (1 + high));
  report_per_token(loss, "clip_ratio/low_mean", is_positive(below));
  report_per_token(loss, "clip_ratio/high_mean", is_positive(above));
  report_per_token(loss, "clip_ratio/region_mean", is_positive(below + above));
  return ratio * advantage - (below + above);
}

void refuse_idle_options(Value const& options) {
  if (options["beta"] == 0 && !options["reference"].is_null())
    throw InputError("a `reference` counts only in the KL term. Set `beta`, or leave it out.");
  bool const clips = options["loss"] != "cispo" && options["loss"] != "sapo";
  if (!clips && (options["epsilon"] != 0.2 || !options["epsilon_high"].is_null()))
    throw InputError("this `loss` takes no epsilon. Leave that out.");
}

void grpo_loss(LossBuilder& loss) {
  auto const beta = loss.options()["beta"].number();
  refuse_idle_options(loss.options());
  auto const reference_logits = beta > 0 ? loss.add_model("reference").logits : -1;
  switch_dropout_off(loss.graph());
  switch_dropout_off(loss.graph(), other_model_prefix);
  Formula const advantage{&loss, loss.token_input("advantages")};
  Formula const weight{&loss, loss.token_input("weights")};
  Formula const sampled{&loss, loss.token_input("sampled_log_probabilities")};

  auto const logits = loss.graph().logits;
  auto const policy = log_probability(loss, logits);
  auto const gap = policy - sampled;
  loss.report(
      {"logprob_mismatch", {{(relu(gap) + relu(-gap)).tensor, loss.term().count, 1, true}}});
  report_per_token(loss, "entropy", apply("entropy", {&loss, logits}));

  auto const ratio = apply("exp", gap);
  auto cost = -surrogate(loss, policy, ratio, advantage);
  if (beta > 0) {
    auto const drift = log_probability(loss, tempered(loss, reference_logits)) - policy;
    auto const kl = ratio * (apply("exp", drift) - drift - 1);
    report_per_token(loss, "kl", kl, Better::lower);
    cost = cost + beta * kl;
  }
  loss.term().items = (weight * cost).tensor;
}

Option bounded(Option option, double min, std::optional<double> max = {}) {
  option.min = min;
  option.max = max;
  return option;
}

Options grpo_options() {
  using Type = OptionType;
  return {{"rewards",
           Type::any,
           {},
           "Each is {name: PLUGIN} or {command: [...]}, and may have a weight.",
           true},
          bounded({"samples", Type::integer, 8, "Completions of each prompt."}, 2, 1024),
          bounded({"max_tokens", Type::integer, 512, "The longest completion."}, 1, 1 << 20),
          bounded({"temperature", Type::number, 1.0, "Divides the logits, in training too."}, 1e-3),
          bounded({"beta", Type::number, 0.0, "The weight of the KL term."}, 0),
          reference_option(),
          {.name = "loss",
           .type = Type::text,
           .fallback = "dapo",
           .help = "TRL's loss_type. With no micro-batch to depend on, bnpo is dapo.",
           .choices = {"dapo", "grpo", "dr_grpo", "bnpo", "cispo", "sapo", "luspo"}},
          {.name = "scale_rewards",
           .type = Type::text,
           .fallback = "group",
           .help = "Whose deviation divides the advantages.",
           .choices = {"group", "batch", "none"}},
          {"mask_truncated_completions", Type::boolean, false, "Learn only from those that end."},
          bounded({"epsilon", Type::number, 0.2, "Clips a probability over the sampler's."}, 0),
          bounded({"epsilon_high", Type::number, {}, "From above. Default: epsilon."}, 0)};
}

}  // namespace
}  // namespace keel::objectives

KEEL_PLUGIN(registry) {
  using namespace keel::objectives;
  registry.add(keel::ObjectiveDef{
      .name = "grpo",
      .summary =
          "Group relative policy optimization: favours a prompt's best-rewarded completions.",
      .options = grpo_options(),
      .task = "causal_lm",
      .models = {"reference"},
      .read = read_prompt,
      .fields = {"prompt", "answer", "system", "tools", "documents", "chat_template_kwargs"},
      .sample = grpo_settings,
      .rewards = "rewards",
      .learn = weigh_rollouts,
      .loss = grpo_loss,
      .rate = preference_rate});
}
