#pragma once

#include "data/collator.hpp"
#include "run/sample/generator.hpp"
#include "trainer.hpp"

namespace keel::test {

/// This setup with a plan to decode.
inline TrainerSetup writing(TrainerSetup setup, Decoding const& sizes) {
  setup.adjust = [sizes](Job& job) { job.decoding = sizes; };
  return setup;
}

inline Tokens some_ids(int count, int from = 0) {
  Tokens ids;
  for (int i = from; i < from + count; ++i) ids.push_back((i * i * 7 + 3) % 256);
  return ids;
}

/// A text whose last so many tokens have labels.
struct LabelledText {
  Tokens ids;
  std::size_t labelled = 1;
};

inline void feed_texts(Trainer const& trainer, std::vector<LabelledText> const& texts) {
  ModelInputs const inputs(trainer.engine().graph());
  Collator const collator(inputs, trainer.experiment().tokenizer());
  std::vector<keel::Example> examples;
  for (auto const& [ids, labelled] : texts) {
    auto labels = ids;
    std::fill_n(labels.begin(), ids.size() - labelled, ignored_label);
    auto& example = examples.emplace_back(inputs.all.size());
    example[inputs.find(InputRole::ids)] = ids;
    example[inputs.derived_labels()] = labels;
  }
  auto const write = [&](std::int64_t index, std::span<std::span<std::byte> const> rows) {
    std::vector<void*> starts;
    for (auto const row : rows) starts.push_back(row.data());
    return collator.write(examples[index], RandomStream(0, 0, 0), starts);
  };
  trainer.engine().feed(std::ssize(texts), write,
                        [&](std::int64_t index) { return collator.documents(examples[index]); });
}

/// Of the last token, by the plan that evaluates.
inline float logprob_of_last(Trainer const& trainer, Tokens const& ids) {
  feed_texts(trainer, {{ids}});
  return static_cast<float>(-trainer.engine().evaluate({.examples = 1}).at(0).sum);
}

/// Of each token of a completion, with the model run anew on the `window` tokens before it.
inline std::vector<float> logprobs_anew(Trainer const& trainer, Tokens ids,
                                        Tokens const& completion, std::int64_t window) {
  std::vector<float> logprobs;
  for (Token const id : completion) {
    ids.push_back(id);
    logprobs.push_back(
        logprob_of_last(trainer, {ids.end() - std::min(std::ssize(ids), window + 1), ids.end()}));
  }
  return logprobs;
}

}  // namespace keel::test
