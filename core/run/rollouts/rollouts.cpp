#include "run/rollouts/rollouts.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "data/prompts.hpp"
#include "run/engine/engine.hpp"
#include "run/sample/generator.hpp"
#include "run/sample/text_ends.hpp"
#include "spec/json.hpp"

namespace keel {
namespace {

template <class T>
void append_items(std::string& bytes, std::vector<T> const& items) {
  bytes.append(reinterpret_cast<char const*>(items.data()), items.size() * sizeof(T));
}

template <class T>
std::vector<T> take_items(std::string_view& bytes, std::size_t count) {
  std::vector<T> items(count);
  std::memcpy(items.data(), bytes.data(), count * sizeof(T));
  bytes.remove_prefix(count * sizeof(T));
  return items;
}

std::string packed_completions(std::vector<Completion> const& completions) {
  std::string bytes;
  for (auto const& completion : completions) {
    append_items(bytes,
                 Words{static_cast<std::int32_t>(completion.ids.size()), completion.finished});
    append_items(bytes, completion.ids);
    append_items(bytes, completion.logprobs);
  }
  return bytes;
}

Rollout take_rollout(std::string_view& bytes, Tokens const& ends, ChatFormat const* chat,
                     Tokenizer const& tokenizer) {
  auto const head = take_items<std::int32_t>(bytes, 2);
  Rollout rollout{.ids = take_items<std::int32_t>(bytes, head[0]),
                  .log_probabilities = take_items<float>(bytes, head[0]),
                  .finished = head[1] != 0};
  constexpr auto special = SpecialTokens::hidden;
  rollout.text =
      as_utf8(rollout.finished ? finished_text(rollout.ids, ends, chat, tokenizer, special)
                               : text_of(rollout.ids, tokenizer, special));
  return rollout;
}

bool is_chat(RolloutGroup const& group) { return group.prompt.kind() != Value::Kind::text; }

}  // namespace

Rollouts roll_out(Experiment const& experiment, Engine& engine, PromptRange const& prompts,
                  std::int64_t step) {
  auto const& spec = experiment.spec();
  auto const& [objective, options] = spec.objective;
  auto const& world = engine.world();
  auto const& tokenizer = experiment.tokenizer();
  ChatFormat const* chat = nullptr;
  auto const settings = objective->sample(options);
  Rollouts rollouts;
  auto& groups = rollouts.groups;
  Generation generation{.samples = settings.samples,
                        .max_tokens = settings.max_tokens,
                        .vocabulary = tokenizer.vocab_size(),
                        .seed = spec.train.seed,
                        .step = step,
                        .tf32 = spec.train.tf32};
  world.together([&] {
    ModelInputs const inputs(experiment.example_graph());
    generation.stop_tokens = end_tokens(experiment.model(), tokenizer);
    for (auto at = prompts.position; at < prompts.position + prompts.count; ++at) {
      bool const is_mine = std::ssize(groups) % world.size() == world.rank();
      groups.push_back(group_in(prompts.data.example(at), inputs));
      if (is_mine) generation.prompts.push_back({groups.back().prompt_ids, at});
    }
    if (std::ranges::any_of(groups, is_chat)) chat = &experiment.chat_format();
  });
  generation.watch = [&](std::size_t index, Completion& completion) {
    auto const& group = groups[index / settings.samples * world.size() + world.rank()];
    if (is_chat(group) && ends_turn(completion.ids, *chat, tokenizer)) completion.finished = true;
  };

  auto const gathered = world.all_gather(packed_completions(generate(engine, generation)));
  std::vector<std::string_view> unread(gathered.begin(), gathered.end());
  for (std::size_t i = 0; i < groups.size(); ++i) {
    auto const* const format = is_chat(groups[i]) ? chat : nullptr;
    for (int sample = 0; sample < settings.samples; ++sample) {
      groups[i].rollouts.push_back(
          take_rollout(unread[i % unread.size()], generation.stop_tokens, format, tokenizer));
    }
  }
  rollouts.rewards = score_rollouts(groups, spec, experiment.catalog(), world);
  if (objective->learn) objective->learn(groups, options);
  return rollouts;
}

std::string rollout_lines(Rollouts const& rollouts, std::int64_t step) {
  std::string lines;
  for (auto const& group : rollouts.groups) {
    for (auto const& rollout : group.rollouts) {
      std::vector<std::string> logprobs;
      for (double const value : rollout.log_probabilities) logprobs.push_back(json_number(value));
      lines += fmt::format(
          R"({{"step": {}, "prompt_ids": [{}], "completion_ids": [{}], "completion": {}, )"
          R"("logprobs": [{}], "reward": {}, "advantage": {}}})"
          "\n",
          step, fmt::join(group.prompt_ids, ", "), fmt::join(rollout.ids, ", "),
          to_string(Value(rollout.text)), fmt::join(logprobs, ", "),
          rollout.reward ? json_number(*rollout.reward) : "null", json_number(rollout.advantage));
    }
  }
  return lines;
}

}  // namespace keel
