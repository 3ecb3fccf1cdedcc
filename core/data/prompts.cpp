#include "data/prompts.hpp"

#include <fmt/core.h>

#include <cmath>
#include <cstring>

#include "base/arithmetic.hpp"
#include "data/files/json_values.hpp"

namespace keel {
namespace {

/// A position has the values of the token that it predicts, which is the next.
void append_values(Words& words, std::int64_t prompt_tokens, Rollout const& rollout,
                   ModelInput const& input) {
  auto const given = rollout.inputs.find(input.name);
  if (!input.sequence || given == rollout.inputs.end() ||
      given->second.size() != rollout.ids.size())
    throw std::logic_error(fmt::format("the objective gives no '{}' for each token", input.name));
  words.resize(words.size() + prompt_tokens - 1);
  for (double const value : given->second) words.push_back(input.to_word(value));
  words.push_back(0);
}

Example example_of_group(RolloutGroup const& group, ModelInputs const& inputs) {
  Words ids;
  Words labels;
  Words groups;
  Words starts;
  for (std::int32_t number = 0; auto const& rollout : group.rollouts) {
    if (number > 0) starts.push_back(static_cast<std::int32_t>(ids.size()));
    ids.insert(ids.end(), group.prompt_ids.begin(), group.prompt_ids.end());
    labels.resize(ids.size(), ignored_label);
    groups.resize(ids.size() - 1, ignored_label);
    ids.insert(ids.end(), rollout.ids.begin(), rollout.ids.end());
    if (rollout.counted) {
      labels.insert(labels.end(), rollout.ids.begin(), rollout.ids.end());
      groups.resize(ids.size() - 1, number);
    }
    for (auto* marks : {&labels, &groups}) marks->resize(ids.size(), ignored_label);
    ++number;
  }
  Example example;
  for (auto const& input : inputs.all) {
    bool const is_labels = std::ssize(example) == inputs.derived_labels();
    auto& words = example.emplace_back();
    if (is_labels) words = labels;
    if (input.use == InputRole::ids) words = ids;
    if (input.use == InputRole::groups) words = groups;
    if (words || !inputs.required(input)) continue;
    auto& values = words.emplace();
    for (auto const& rollout : group.rollouts)
      append_values(values, std::ssize(group.prompt_ids), rollout, input);
  }
  example.emplace_back(std::move(starts));
  return example;
}

class RolloutExamples : public Dataset {
 public:
  RolloutExamples(std::vector<Example> examples, Collator collator)
      : examples_(std::move(examples)), collator_(std::move(collator)) {}

  std::int64_t size() const override { return std::ssize(examples_); }
  std::int64_t fill(std::int64_t position, Rows rows) const override {
    return collator_.write(example(position), {0, 0, 0}, rows);
  }
  Example example(std::int64_t position) const override { return examples_[position % size()]; }
  std::vector<std::int64_t> documents(std::int64_t position) const override {
    return collator_.documents(examples_[position % size()]);
  }

 private:
  std::vector<Example> examples_;
  Collator collator_;
};

}  // namespace

Value all_columns(DataRow const& row) {
  Value::Map columns;
  for (auto const& field : row.fields()) {
    if (!field.unreadable.empty()) continue;
    field.used = true;
    auto const& name = field.mapped ? field.name : field.column;
    std::erase_if(columns, [&](auto const& entry) { return field.mapped && entry.first == name; });
    columns.emplace_back(name, field.value(row.where()));
  }
  return Value::map(std::move(columns));
}

Example prompt_example(RolloutGroup const& group, ModelInputs const& inputs) {
  Example example(inputs.all.size() + 1);
  example[inputs.find(InputRole::ids)] = group.prompt_ids;
  example.at(inputs.derived_labels()) = Words(group.prompt_ids.size(), ignored_label);
  auto json = to_string(Value::list({group.prompt, group.row}));
  json.resize(round_up(json.size(), sizeof(std::int32_t)), ' ');
  Words words(json.size() / sizeof(std::int32_t));
  std::memcpy(words.data(), json.data(), json.size());
  example.emplace_back(std::move(words));
  return example;
}

RolloutGroup group_in(Example const& example, ModelInputs const& inputs) {
  auto const& words = example.at(inputs.all.size() + 1).value();
  std::string const json(reinterpret_cast<char const*>(words.data()),
                         words.size() * sizeof(std::int32_t));
  auto const kept = json_value(json, {});
  return {kept.items()[0], kept.items()[1], example[inputs.find(InputRole::ids)].value()};
}

std::unique_ptr<Dataset> rollout_examples(std::span<RolloutGroup const> groups,
                                          ModelInputs const& inputs, Collator collator) {
  std::vector<Example> examples;
  for (auto const& group : groups) examples.push_back(example_of_group(group, inputs));
  return std::make_unique<RolloutExamples>(std::move(examples), std::move(collator));
}

RewardSpread spread_of_rewards(std::span<RolloutGroup const> groups) {
  std::vector<double> rewards;
  for (auto const& group : groups) {
    for (auto const& rollout : group.rollouts) {
      if (rollout.reward) rewards.push_back(*rollout.reward);
    }
  }
  return spread_of(rewards);
}

RewardSpread spread_of(std::span<double const> rewards) {
  if (rewards.empty()) return {NAN, NAN};
  auto const count = static_cast<double>(rewards.size());
  // From the first, so that equal rewards are exactly their mean.
  double excess = 0;
  for (double const reward : rewards) excess += reward - rewards[0];
  double const mean = rewards[0] + excess / count;
  double squares = 0;
  for (double const reward : rewards) squares += (reward - mean) * (reward - mean);
  return {mean, rewards.size() > 1 ? std::sqrt(squares / (count - 1)) : NAN};
}

}  // namespace keel
