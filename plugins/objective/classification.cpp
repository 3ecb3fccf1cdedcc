#include <cmath>
#include <keel/plugin.hpp>

#include "new_head.hpp"
#include "tokenized_rows.hpp"

namespace keel::objectives {
namespace {

void read_classification_row(ExampleBuilder& examples) {
  auto const& row = examples.row();
  if (prefers_text(row, ids_field(examples))) return examples.add({text_in(examples)});
  if (!row.has(ids_field(examples)))
    examples.refuse_form(or_tokenized(R"("text" and "label",)", examples.inputs()));
  read_tokenized(examples);
}

Value::Map predict_classification(std::span<float const> logits, Value::List const& classes) {
  if (logits.empty()) return {{"label", {}}, {"scores", {}}};
  auto const best = std::ranges::max_element(logits);
  double const highest = *best;
  double total = 0;
  for (double const logit : logits) total += std::exp(logit - highest);
  if (!std::isfinite(total)) throw std::runtime_error("the model's scores are not finite");
  Value::List scores;
  for (double const logit : logits)
    scores.push_back(short_number(static_cast<float>(std::exp(logit - highest) / total)));
  return {{"label", classes[best - logits.begin()]}, {"scores", Value::list(scores)}};
}

}  // namespace
}  // namespace keel::objectives

KEEL_PLUGIN(registry) {
  using namespace keel::objectives;
  registry.add(keel::ObjectiveDef{.name = "classification",
                                  .summary = "Gives a text, or a pair of texts, one class.",
                                  .read = keel::objectives::read_classification_row,
                                  .fields = with_side_fields({"text", "text_pair"}),
                                  .rate = rate_with_new_head,
                                  .warmup = warmup_with_new_head,
                                  .head = "classifier",
                                  .has_classes = true,
                                  .predict = predict_classification,
                                  .peft_task = "SEQ_CLS"});
}
