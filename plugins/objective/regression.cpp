#include <keel/loss.hpp>
#include <keel/plugin.hpp>

#include "new_head.hpp"

namespace keel::objectives {
namespace {

void read_regression_row(ExampleBuilder& examples) {
  auto const& row = examples.row();
  if (!row.has("text")) examples.refuse_form(R"("text", and a number as "label")");
  auto const* const field = row.has("labels") && !row.is_mapped("label") ? "labels" : "label";
  examples.add({text_in(examples)},
               {{"target", {examples.inputs().labelled ? row.number(field) : 0}}});
}

/// From the means of x, y, x², y² and x y.
double pearson(std::vector<double> const& m) {
  return (m[4] - m[0] * m[1]) / std::sqrt((m[2] - m[0] * m[0]) * (m[3] - m[1] * m[1]));
}

void regression_loss(LossBuilder& loss) {
  auto const x = loss.entries(loss.term().items)[0];
  auto const y = loss.input("target");
  loss.minimize(apply("square", x - y));
  Measure correlation{.name = "pearson", .better = Better::higher, .combine = pearson};
  for (auto const each : {x, 1 * y, x * x, y * y, x * y})
    correlation.means.push_back({each.tensor});
  loss.graph().metrics.push_back(correlation);
}

Value::Map predict_regression(std::span<float const> scores, Value::List const& /*classes*/) {
  require_finite(scores);
  return {{"label", scores.empty() ? Value() : short_number(scores[0])}};
}

}  // namespace
}  // namespace keel::objectives

KEEL_PLUGIN(registry) {
  using namespace keel::objectives;
  registry.add(keel::ObjectiveDef{.name = "regression",
                                  .summary = "Gives a text, or a pair of texts, a number.",
                                  .read = keel::objectives::read_regression_row,
                                  .fields = {"text", "text_pair", "labels"},
                                  .loss = regression_loss,
                                  .rate = rate_with_new_head,
                                  .warmup = warmup_with_new_head,
                                  .head = "regression",
                                  .predict = predict_regression,
                                  .peft_task = "SEQ_CLS"});
}
