#include <cmath>
#include <keel/plugin.hpp>

#include "new_head.hpp"
#include "preferences.hpp"

namespace keel::objectives {
namespace {

/// Transformers scores the last token that is not padding.
void mark_last_token(ExampleBuilder const& examples, Document& document, std::int32_t group) {
  auto const end = examples.special_token("eos");
  auto const pad = examples.special_token("pad").value_or(end.value_or(-1));
  auto last = std::ssize(document.ids) - 1;
  while (last > 0 && document.ids[last] == pad) --last;
  document.groups.assign(document.ids.size(), ignored_label);
  if (last >= 0) document.groups[last] = group;
}

void read_to_score(ExampleBuilder& examples) {
  auto const& row = examples.row();
  auto document = last_answer_in(examples);
  if (!document && row.has("text")) document = examples.answer("", row.text("text"));
  if (!document) examples.refuse_form(R"("prompt" and "completion", "messages" or "text")");
  document->cut(examples.inputs().document_length());
  mark_last_token(examples, *document, 0);
  examples.add({*document}, {{"margin", {0}}});
}

void read_reward_row(ExampleBuilder& examples) {
  if (!examples.inputs().labelled) return read_to_score(examples);
  auto const margin = examples.row().has("margin") && !examples.ignores("margin")
                          ? examples.row().number("margin")
                          : 0;
  auto pair = pair_in(examples);
  if (!pair) return;
  for (std::int32_t group = 0; auto& document : *pair) {
    // The score is of a whole answer.
    if (std::ssize(document.ids) > examples.inputs().document_length())
      return examples.leave_out("are longer than data.seq_len");
    mark_last_token(examples, document, group++);
  }
  examples.add({pair->begin(), pair->end()}, {{"margin", {margin}}});
}

void reward_loss(LossBuilder& loss) {
  if (!loss.options()["dropout"].boolean()) switch_dropout_off(loss.graph());
  auto const taken = loss.apply("sum_tokens", {loss.term().items, loss.groups()}, {{"groups", 2}});
  auto const scores = loss.apply("select", {taken}, {{"axis", 2}, {"index", 0}});
  loss.graph().logits = scores;
  auto const rewards = loss.entries(scores);
  auto const margin = rewards[0] - rewards[1];
  auto const sum = rewards[0] + rewards[1];
  auto const centering = loss.options()["center_rewards_coefficient"].number();
  loss.minimize(-log_sigmoid(margin - loss.input("margin")) + centering * apply("square", sum));
  loss.report("accuracy", apply("is_positive", margin), Better::higher);
  loss.report("margin", margin, Better::higher);
  loss.report("mean_reward", 0.5 * sum);
}

Value::Map predict_reward(std::span<float const> scores, Value::List const& /*classes*/) {
  require_finite(scores);
  return {{"score", scores.empty() ? Value() : short_number(scores[0])}};
}

}  // namespace
}  // namespace keel::objectives

KEEL_PLUGIN(registry) {
  using namespace keel::objectives;
  registry.add(keel::ObjectiveDef{
      .name = "reward",
      .summary = "A head that scores the chosen answer above the rejected one.",
      .options = {{.name = "center_rewards_coefficient",
                   .type = keel::OptionType::number,
                   .fallback = 0.0,
                   .help = "The weight of a term that pulls the mean score to 0.",
                   .min = 0},
                  dropout_option()},
      .read = keel::objectives::read_reward_row,
      .fields = with_chat_fields(
          {"chosen", "rejected", "prompt", "margin", "completion", "output", "text"}),
      .documents = 2,
      .loss = reward_loss,
      .rate = rate_with_new_head,
      .warmup = warmup_with_new_head,
      .head = "reward",
      .predict = predict_reward,
      .peft_task = "SEQ_CLS",
      .exports_pad_token = true});
}
