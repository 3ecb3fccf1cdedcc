#include "run/experiment/prompt_data.hpp"

#include <fmt/core.h>

#include <cmath>

#include "base/checksum.hpp"
#include "base/values.hpp"
#include "data/prompts.hpp"

namespace keel {

DataOptions with_reward_checks(DataOptions options, Spec const& spec, Catalog const& catalog) {
  if (!samples_rollouts(spec)) return options;
  std::vector<std::pair<RewardDef const*, Value>> checks;
  for (auto const& reward : items_of(spec.objective.options[spec.objective.def->rewards])) {
    auto const* const def =
        reward["name"].is_null() ? nullptr : &catalog.rewards.at(reward["name"].text());
    if (def == nullptr || !def->check_row) continue;
    checks.emplace_back(def, reward);
    if (!def->file.empty())
      options.checked_by += fmt::format(" {}", file_checksum(File::open(def->file)));
  }
  options.check_row = [checks](Value const& row) {
    for (auto const& [def, its_options] : checks) def->check_row(row, its_options);
  };
  return options;
}

std::string describe_rollouts(Spec const& spec) {
  if (!samples_rollouts(spec)) return {};
  auto const settings = spec.objective.def->sample(spec.objective.options);
  return fmt::format(
      "an example is a prompt with {} completions of {} tokens. The memory holds for "
      "sampling too; FLOPs and times are those of training.\n",
      settings.samples, settings.max_tokens);
}

std::unique_ptr<Dataset> examples_of_groups(Experiment const& experiment,
                                            std::span<RolloutGroup const> groups) {
  ModelInputs const inputs(experiment.example_graph());
  return rollout_examples(groups, inputs, {inputs, experiment.tokenizer()});
}

std::unique_ptr<Dataset> stand_in_examples(Experiment const& experiment, std::int64_t position,
                                           std::int64_t count) {
  auto const& [objective, options] = experiment.spec().objective;
  auto const settings = objective->sample(options);
  ModelInputs const inputs(experiment.example_graph());
  auto const vocabulary = inputs.all[inputs.find(InputRole::ids)].limit.value_or(1);
  std::vector<RolloutGroup> groups;
  for (auto at = position; at < position + count; ++at) {
    auto& group = groups.emplace_back(group_in(experiment.data().train->example(at), inputs));
    RandomStream const random(experiment.spec().train.seed, at, name_key("data.stand_ins"));
    std::uint64_t drawn = 0;
    group.rollouts.resize(settings.samples);
    for (auto& rollout : group.rollouts) {
      while (std::ssize(rollout.ids) < settings.max_tokens)
        rollout.ids.push_back(static_cast<Token>(random.bits(drawn++) % vocabulary));
      rollout.log_probabilities.assign(rollout.ids.size(),
                                       -std::log(static_cast<float>(vocabulary)));
      rollout.finished = true;
      rollout.reward = random.normal(drawn++);
    }
  }
  if (objective->learn) objective->learn(groups, options);
  return examples_of_groups(experiment, groups);
}

}  // namespace keel
