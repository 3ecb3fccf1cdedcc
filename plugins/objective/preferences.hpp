#pragma once

#include <keel/loss.hpp>
#include <keel/optimizer.hpp>

#include "dropout.hpp"
#include "pairs.hpp"

// What the objectives share that compare the log-probabilities of answers.
namespace keel::objectives {

/// Gives `group` to each position whose next token counts, and returns how many those are.
inline double mark_answer(Document& document, std::int32_t group) {
  document.groups.assign(document.ids.size(), ignored_label);
  for (std::size_t next = 1; next < document.ids.size(); ++next) {
    if (document.counted[next]) document.groups[next - 1] = group;
  }
  return static_cast<double>(std::ranges::count(document.groups, group));
}

/// A pair that fits, with the groups 0 and 1 for its answers, and their lengths.
struct MarkedPair {
  Pair documents;
  double chosen_tokens = 0;
  double rejected_tokens = 0;

  void add_to(ExampleBuilder& examples, ExampleBuilder::Numbers more = {}) const {
    more.insert({{"chosen_tokens", {chosen_tokens}}, {"rejected_tokens", {rejected_tokens}}});
    examples.add({documents.begin(), documents.end()}, more);
  }
};

inline std::optional<MarkedPair> marked_pair_in(ExampleBuilder& examples) {
  auto found = pair_in(examples);
  if (!found) return std::nullopt;
  auto& [chosen, rejected] = *found;
  for (auto& document : *found) document.cut(examples.inputs().document_length());
  auto const chosen_tokens = mark_answer(chosen, 0);
  auto const rejected_tokens = mark_answer(rejected, 1);
  if (chosen_tokens == 0 || rejected_tokens == 0) {
    examples.leave_out(chosen.cut_tokens + rejected.cut_tokens > 0
                           ? "have a prompt that fills data.seq_len"
                           : "have an answer without tokens");
  } else if (chosen.ids == rejected.ids) {
    examples.leave_out("have answers that differ only beyond data.seq_len");
  } else {
    return MarkedPair{std::move(*found), chosen_tokens, rejected_tokens};
  }
  return std::nullopt;
}

inline void read_pair(ExampleBuilder& examples) {
  if (auto const pair = marked_pair_in(examples)) pair->add_to(examples);
}

/// Dropout would make a model differ from itself.
inline Option dropout_option() {
  return {"dropout", OptionType::boolean, false, "Keep the model's own dropout."};
}

/// [batch, groups]: the log-probability of each group's tokens.
inline TensorId log_probabilities(LossBuilder& loss, int groups) {
  if (!loss.options()["dropout"].boolean()) switch_dropout_off(loss.graph());
  auto const sums =
      loss.apply("sum_tokens", {loss.term().items, loss.groups()}, {{"groups", groups}});
  return loss.apply("scale", {sums}, {{"factor", -1.0}});
}

/// The rows that fill up a micro-batch have no tokens, and divide by 1.
inline Formula per_token(Formula sum, Formula tokens) {
  return sum * apply("reciprocal", apply("relu", tokens - 1) + 1);
}

inline Formula log_sigmoid(Formula x) { return apply("log_sigmoid", x); }
inline Formula sigmoid(Formula x) { return apply("sigmoid", x); }

/// Under TRL's names.
inline void report_pair(LossBuilder& loss, Formula chosen_reward, Formula rejected_reward,
                        Formula chosen, Formula rejected) {
  auto const margin = chosen_reward - rejected_reward;
  loss.report("rewards/accuracies", apply("is_positive", margin), Better::higher);
  loss.report("rewards/margins", margin, Better::higher);
  loss.report("rewards/chosen", chosen_reward, Better::higher);
  loss.report("rewards/rejected", rejected_reward, Better::lower);
  loss.report("logps/chosen", chosen, Better::higher);
  loss.report("logps/rejected", rejected, Better::lower);
}

inline Option beta_option(char const* help) {
  return {.name = "beta", .type = OptionType::number, .fallback = 0.1, .help = help, .min = 1e-9};
}

inline Option reference_option() {
  return {"reference", OptionType::text, {}, "A model to stay near. Default: the starting one."};
}

/// With Adam, 5e-6 for all weights. At TRL's 1e-6, a few hundred pairs hardly move a model.
inline double preference_rate(DefaultRates const& rates, bool adapters) {
  return adapters ? rates.adapters / 10 : rates.pretrained / 4;
}

}  // namespace keel::objectives
