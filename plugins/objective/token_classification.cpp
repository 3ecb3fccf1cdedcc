#include <keel/loss.hpp>
#include <keel/plugin.hpp>

#include "entities.hpp"
#include "new_head.hpp"

namespace keel::objectives {
namespace {

std::vector<std::string> tag_fields() { return {"tags", "ner_tags", "labels"}; }

std::vector<std::string> words_in(ExampleBuilder const& examples) {
  auto const& row = examples.row();
  if (!row.has("tokens") && !row.has("words"))
    examples.refuse_form(R"("tokens" and "tags", each a list)");
  auto const list = row.value(row.has("tokens") ? "tokens" : "words");
  std::vector<std::string> words;
  for (auto const& word : list.kind() == Value::Kind::list ? list.items() : Value::List{list}) {
    if (word.kind() != Value::Kind::text)
      throw InputError(row.where(), "the words have to be a list of strings, with at least one.");
    words.push_back(word.text());
  }
  return words;
}

/// As in Transformers, a word's first token carries its tag.
void read(ExampleBuilder& examples) {
  auto const& row = examples.row();
  auto const words = words_in(examples);
  Words tags(words.size(), ignored_label);
  if (examples.inputs().labelled) {
    auto const fields = tag_fields();
    auto field = fields.begin();
    while (field != fields.end() && !row.has(*field)) ++field;
    tags = examples.classes(field == fields.end() ? fields[0] : *field);
  }
  if (tags.size() != words.size())
    throw InputError(row.where(), "this row has " + std::to_string(words.size()) + " words and " +
                                      std::to_string(tags.size()) + " tags.");
  auto const document = examples.words(words);
  std::vector<double> labels;
  std::vector<double> word_tags(words.size());
  for (auto const word : document.groups) {
    labels.push_back(word < 0 ? ignored_label : tags[word]);
    if (word >= 0) word_tags[word] = std::max(tags[word] + 1, 0);
  }
  examples.add({document}, {{"labels", labels}, {"word_tags", word_tags}});
}

void add_metrics(LossBuilder& loss) {
  auto& graph = loss.graph();
  auto const shape = loss.type(graph.logits).shape;
  graph.logits = loss.apply("sum_tokens", {graph.logits, loss.groups()}, {{"groups", shape[1]}});
  auto const scheme = entity_scheme(loss.classes());
  if (scheme.empty()) return;
  auto const tags = loss.add_input({"word_tags", {DType::i32, {shape[0], shape[1]}, 1}});
  auto const table = loss.apply("constant", {}, {{"value", Value::list(scheme)}});
  Measure metric{.name = "f1", .better = Better::higher, .combine = f1};
  for (auto const count : loss.entries(loss.apply("count_entities", {graph.logits, tags, table})))
    metric.means.push_back({count.tensor});
  graph.metrics.push_back(metric);
}

/// A word that has no token, or was cut off, has only zeros.
Value::Map predict(std::span<float const> logits, Value::List const& classes) {
  require_finite(logits);
  Value::List tags;
  for (; !logits.empty(); logits = logits.subspan(classes.size())) {
    auto const scores = logits.first(classes.size());
    bool const is_absent = std::ranges::count(scores, 0) == std::ssize(scores);
    tags.push_back(is_absent ? Value()
                             : classes[std::ranges::max_element(scores) - scores.begin()]);
  }
  while (!tags.empty() && tags.back().is_null()) tags.pop_back();
  return {{"tags", tags.empty() ? Value() : Value::list(tags)}};
}

}  // namespace
}  // namespace keel::objectives

KEEL_PLUGIN(registry) {
  using namespace keel::objectives;
  add_count_entities(registry);
  registry.add(keel::ObjectiveDef{.name = "token_classification",
                                  .summary = "Gives each word a tag, as for named entities.",
                                  .read = keel::objectives::read,
                                  .fields = {"tokens", "words", "tags", "ner_tags"},
                                  .loss = add_metrics,
                                  .rate = rate_with_new_head,
                                  .warmup = warmup_with_new_head,
                                  .head = "tokens",
                                  .has_classes = true,
                                  .class_lists = tag_fields(),
                                  .predict = predict,
                                  .peft_task = "TOKEN_CLS"});
}
