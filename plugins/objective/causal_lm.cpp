#include <keel/plugin.hpp>

#include "chats.hpp"
#include "tokenized_rows.hpp"

namespace keel::objectives {
namespace {

enum class Form { none, tokenized, messages, completion, text, sharegpt, alpaca };

/// Of several, one that data.columns asks for, or else the first.
Form form_of(DataRow const& row, std::string const& ids) {
  struct Candidate {
    Form form;
    std::string field;
    char const* other = "";
    bool may_fit = true;
  };
  Candidate const candidates[] = {
      {Form::tokenized, ids},
      {Form::messages, "messages"},
      {Form::completion, "completion", "prompt", row.has("prompt") || !row.has("text")},
      {Form::text, "text"},
      {Form::sharegpt, "conversations"},
      {Form::alpaca, "instruction", "output"}};
  auto first = Form::none;
  for (auto const& [form, field, other, may_fit] : candidates) {
    if (!may_fit || !row.has(field)) continue;
    if (row.is_mapped(field) || row.is_mapped(other)) return form;
    if (first == Form::none) first = form;
  }
  return first;
}

Document document_in(ExampleBuilder& examples, Form form) {
  auto const& row = examples.row();
  if (form == Form::messages) return examples.chat(messages_in(row, "messages"));
  if (form == Form::sharegpt) return examples.chat(messages_in(row, "conversations"));
  if (form == Form::alpaca) {
    auto messages = alpaca_prompt(row);
    messages.push_back(message("assistant", row.text("output")));
    return examples.chat(messages);
  }
  if (!holds_messages(row, "prompt")) {
    auto const& prompt = row.text("prompt");
    return examples.answer(prompt, row.text("completion"));
  }
  auto const prompt = messages_in(row, "prompt");
  return examples.chat(prompt, messages_in(row, "completion"));
}

void read_causal_lm_row(ExampleBuilder& examples) {
  auto const form = form_of(examples.row(), ids_field(examples));
  if (form == Form::none && examples.row().has("chosen")) {
    throw InputError(
        examples.row().where(),
        "this row has a \"chosen\" answer. To learn preferences, set objective.name=dpo.");
  }
  if (form == Form::none) {
    examples.refuse_form(or_tokenized(
        R"("text"; "prompt" and "completion"; "messages"; "conversations"; "instruction" and )"
        R"("output";)",
        examples.inputs()));
  }
  if (form == Form::tokenized) return read_tokenized(examples);
  examples.add({document_in(examples, form)});
}

}  // namespace
}  // namespace keel::objectives

KEEL_PLUGIN(registry) {
  using namespace keel::objectives;
  registry.add(keel::ObjectiveDef{
      .name = "causal_lm",
      .summary = "Predicts each next token: pre-training and supervised fine-tuning.",
      .read = keel::objectives::read_causal_lm_row,
      .fields = with_side_fields(with_chat_fields({"text", "prompt", "completion", "output"})),
      .is_text = [](auto const& row, auto const& ids) { return form_of(row, ids) == Form::text; },
      .labels_are_tokens = true,
      .causal = true,
      .peft_task = "CAUSAL_LM"});
}
