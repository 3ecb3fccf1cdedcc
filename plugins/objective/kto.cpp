#include <keel/plugin.hpp>

#include "preferences.hpp"

namespace keel::objectives {
namespace {

struct Judged {
  Document document;
  bool is_desirable = true;
};

bool label_of(DataRow const& row) {
  auto const* const name = row.has("kto_tag") ? "kto_tag" : "label";  // LLaMA-Factory's, and TRL's
  auto const& field = *row.find(name);
  row.tick(name);
  auto const word =
      field.kind == Value::Kind::text ? trimmed(field.text) : to_string(field.value(row.where()));
  for (auto const* yes : {"true", "True", "TRUE", "1", "1.0"}) {
    if (word == yes) return true;
  }
  for (auto const* no : {"false", "False", "FALSE", "0", "0.0"}) {
    if (word == no) return false;
  }
  throw InputError(row.where(), '"' + field.column + "\" has to be true or false.");
}

/// A pair is split up.
std::vector<Judged> answers_in(ExampleBuilder& examples) {
  auto const& row = examples.row();
  if (row.has("chosen")) {
    auto const pair = documents_of_pair(examples);
    return {{pair[0], true}, {pair[1], false}};
  }
  auto document = row.has("label") || row.has("kto_tag") ? last_answer_in(examples) : std::nullopt;
  if (!document)
    examples.refuse_form(R"("prompt", "completion" and "label", or "chosen" and "rejected")");
  return {{std::move(*document), label_of(row)}};
}

/// An example also has its prompt with the next row's answer, from which the drift is estimated.
void read_kto_row(ExampleBuilder& examples) {
  auto const own = answers_in(examples);
  auto const others = answers_in(examples.next());
  if (own.size() == 2 && own[0].document.ids == own[1].document.ids)
    return examples.leave_out("have equal answers");
  for (std::size_t i = 0; i < own.size(); ++i) {
    auto [document, is_desirable] = own[i];
    auto const& other = others[i % others.size()].document;
    auto mismatched = document;
    mismatched.cut(start_of(document));
    mismatched.ids.insert(mismatched.ids.end(), other.ids.begin() + start_of(other),
                          other.ids.end());
    mismatched.counted.resize(mismatched.ids.size(), true);
    mismatched.cut_tokens = 0;
    for (auto* each : {&document, &mismatched}) each->cut(examples.inputs().document_length());
    mark_answer(mismatched, 1);
    if (mark_answer(document, 0) == 0) {
      return examples.leave_out(document.cut_tokens > 0 ? "have a prompt that fills data.seq_len"
                                                        : "have an answer without tokens");
    }
    double const good = is_desirable ? 1 : 0;
    examples.add({document, mismatched},
                 {{"good", {good}}, {"desirable", {good}}, {"undesirable", {1 - good}}});
  }
}

void kto_loss(LossBuilder& loss) {
  auto const& options = loss.options();
  auto const beta = options["beta"].number();
  auto const sums = log_probabilities(loss, 2);
  auto const policy = loss.entries(sums);
  auto const reference = loss.entries(loss.reference(sums));
  auto const ratio = policy[0] - reference[0];
  auto const kl = apply("relu", loss.batch_mean(policy[1] - reference[1]));
  auto const good = loss.input("good");
  loss.minimize(options["desirable_weight"].number() * good * sigmoid(-beta * (ratio - kl)) +
                options["undesirable_weight"].number() * (1 - good) * sigmoid(beta * (ratio - kl)));

  Count const chosen{Count::Kind::mask, loss.input("desirable", DType::i32).tensor};
  Count const rejected{Count::Kind::mask, loss.input("undesirable", DType::i32).tensor};
  auto const reward = (beta * ratio).tensor;
  loss.report({"rewards/margins", {{reward, chosen}, {reward, rejected, -1}}, 1, Better::higher});
  loss.report({"rewards/chosen", {{reward, chosen}}, 1, Better::higher});
  loss.report({"rewards/rejected", {{reward, rejected}}, 1, Better::lower});
  loss.report({"logps/chosen", {{policy[0].tensor, chosen}}, 1, Better::higher});
  loss.report({"logps/rejected", {{policy[0].tensor, rejected}}, 1, Better::lower});
  loss.report("kl", kl, Better::lower);
}

Option weight_option(char const* name, char const* help) {
  return {.name = name, .type = OptionType::number, .fallback = 1.0, .help = help, .min = 0};
}

}  // namespace
}  // namespace keel::objectives

KEEL_PLUGIN(registry) {
  using namespace keel::objectives;
  registry.add(keel::ObjectiveDef{
      .name = "kto",
      .summary = "Kahneman-Tversky optimization, on single answers that are marked good or bad.",
      .options = {beta_option("The higher, the nearer the model stays to its reference."),
                  weight_option("desirable_weight", "Of a good answer's loss."),
                  weight_option("undesirable_weight", "Of a bad answer's loss."),
                  reference_option(), dropout_option()},
      .task = "causal_lm",
      .models = {"reference"},
      .read = keel::objectives::read_kto_row,
      .fields = with_chat_fields(
          {"completion", "prompt", "label", "kto_tag", "output", "chosen", "rejected"}),
      .documents = 2,
      .trained_documents = 1,
      .loss = kto_loss,
      .rate = preference_rate});
}
