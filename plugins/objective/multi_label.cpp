#include <fmt/core.h>

#include <keel/loss.hpp>
#include <keel/plugin.hpp>

#include "new_head.hpp"

namespace keel::objectives {
namespace {

std::vector<double> targets_in(ExampleBuilder& examples, std::size_t classes) {
  auto const& row = examples.row();
  auto const* const field = row.has("label") && !row.has("labels") ? "label" : "labels";
  auto const fail = [&](std::string const& fault) {
    throw InputError(row.where(), fmt::format("\"{}\" {}", field, fault));
  };
  auto const* const list = row.find(field);
  if (list != nullptr && is_multi_hot(*list)) {
    if (list->numbers.size() != classes)
      fail(fmt::format("has {} marks, for {} classes.", list->numbers.size(), classes));
    return row.numbers(field).numbers;
  }
  if (list != nullptr && classes == 2 && list->numeric && !list->classes &&
      list->numbers.size() == 2) {
    fail(
        "may be two classes, or a mark for each. Name the classes, or write marks as 0.0 and 1.0.");
  }
  std::vector<double> targets(classes);
  for (auto const number : examples.classes(field)) {
    if (number < 0 || number >= std::ssize(targets))
      fail(fmt::format("has {}, but the classes go from 0 to {}.", number, classes - 1));
    targets[number] = 1;
  }
  return targets;
}

void read_multi_label_row(ExampleBuilder& examples) {
  if (!examples.row().has("text")) examples.refuse_form(R"("text", and a list as "labels")");
  auto const& inputs = examples.inputs();
  auto const classes = static_cast<std::size_t>(
      std::ranges::find(inputs.all, "targets", &ModelInput::name)->shape[0]);
  examples.add({text_in(examples)}, {{"targets", inputs.labelled ? targets_in(examples, classes)
                                                                 : std::vector<double>(classes)}});
}

void multi_label_loss(LossBuilder& loss) {
  Formula const x{&loss, loss.term().items};
  Formula const y{&loss, loss.add_input({"targets", loss.type(x.tensor)})};
  loss.minimize(-(y * apply("log_sigmoid", x) + (1 - y) * apply("log_sigmoid", -x)));
  auto const predicted = apply("is_positive", x);
  loss.graph().metrics.push_back({"f1",
                                  {{(predicted * y).tensor}, {predicted.tensor}, {(1 * y).tensor}},
                                  1,
                                  Better::higher,
                                  f1});
}

Value::Map predict_multi_label(std::span<float const> logits, Value::List const& classes) {
  if (logits.empty()) return {{"labels", {}}, {"scores", {}}};
  require_finite(logits);
  Value::List labels;
  Value::List scores;
  for (std::size_t i = 0; i < logits.size(); ++i) {
    if (logits[i] > 0) labels.push_back(classes[i]);
    scores.push_back(short_number(1 / (1 + std::exp(-logits[i]))));
  }
  return {{"labels", Value::list(labels)}, {"scores", Value::list(scores)}};
}

}  // namespace
}  // namespace keel::objectives

KEEL_PLUGIN(registry) {
  using namespace keel::objectives;
  registry.add(
      keel::ObjectiveDef{.name = "multi_label",
                         .summary = "Gives a text, or a pair of texts, any number of classes.",
                         .read = keel::objectives::read_multi_label_row,
                         .fields = {"text", "text_pair", "labels"},
                         .loss = multi_label_loss,
                         .rate = rate_with_new_head,
                         .warmup = warmup_with_new_head,
                         .head = "multi_label",
                         .has_classes = true,
                         .class_sets = {"labels", "label"},
                         .predict = predict_multi_label,
                         .peft_task = "SEQ_CLS"});
}
