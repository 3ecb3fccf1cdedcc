#include "data/rows/conversation_rows.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "base/suggest.hpp"
#include "base/values.hpp"
#include "data/files/json_values.hpp"

namespace keel {
namespace {

using Kind = Value::Kind;

Value message(char const* role, Value const& content) {
  return Value::map({{"role", role}, {"content", content}});
}

Value::List turns_in(DataRow const& row, char const* name) {
  auto const* const field = row.find(name);
  auto const turns = field != nullptr ? row.contents(*field) : Value();
  if (turns.kind() == Kind::list && field->is_filled()) return row.value(name).items();
  if (turns.kind() == Kind::text && turns.text().starts_with('[')) row.value(name);  // says why
  throw InputError(row.where(), fmt::format("\"{}\" is {}; it has to be a list of messages.", name,
                                            row.is_filled(name) ? describe(turns) : "empty"));
}

Value::List opening(DataRow const& row) {
  if (!row.is_filled("system")) return {};
  return {message("system", row.text("system"))};
}

/// The row's "system" stays unused if the conversation has one of its own.
Value with_opening(DataRow const& row, Value::List turns) {
  auto const* const system = row.find("system");
  auto const is_system = [](Value const& turn) {
    return turn.kind() == Kind::map && turn["role"] == "system";
  };
  if (system != nullptr && system->kind == Kind::text && std::ranges::none_of(turns, is_system)) {
    for (auto const& first : opening(row)) turns.insert(turns.begin(), first);
  }
  return Value::list(std::move(turns));
}

/// As LLaMA-Factory reads it.
Value::List from_alpaca(DataRow const& row) {
  auto messages = opening(row);
  for (auto const& exchange : items_of(row.value("history"))) {
    if (exchange.kind() != Kind::list || exchange.items().size() != 2) {
      throw InputError(row.where(), "\"history\" has to be a list of [question, answer] pairs.");
    }
    messages.push_back(message("user", exchange.items()[0]));
    messages.push_back(message("assistant", exchange.items()[1]));
  }
  auto question = row.text("instruction");
  if (row.is_filled("input")) question += (question.empty() ? "" : "\n") + row.text("input");
  messages.push_back(message("user", question));
  messages.push_back(message("assistant", row.text("output")));
  return messages;
}

/// ShareGPT writes a call, or a list of them, as JSON inside a string.
Value tool_calls_in(Value const& written, Position const& where) {
  Value::List calls;
  for (auto const& call :
       items_of(written.kind() == Kind::text ? json_value(written.text(), where) : written)) {
    if (call.kind() != Kind::map || call["name"].is_null()) {
      throw InputError(where, R"(a function_call has to be {"name": ..., "arguments": ...}.)");
    }
    calls.push_back(Value::map({{"type", "function"}, {"function", call}}));
  }
  return Value::list(std::move(calls));
}

Value from_sharegpt(Value const& turn, Position const& where) {
  static std::map<std::string, std::string> const roles = {
      {"human", "user"},    {"user", "user"},           {"gpt", "assistant"},
      {"system", "system"}, {"assistant", "assistant"}, {"function_call", "assistant"},
      {"tool", "tool"},     {"observation", "tool"}};
  if (turn.kind() != Kind::map || turn["from"].is_null() || !turn["role"].is_null()) return turn;
  auto const speaker = spelled_as(unquoted_text(turn["from"]), keys_of(roles));
  if (!roles.contains(speaker)) {
    throw InputError(where, fmt::format("a message is \"from\" {}.{}", describe(turn["from"]),
                                        suggest(speaker, keys_of(roles))));
  }
  auto converted = without(turn, {"from"}).with("role", roles.at(speaker));
  bool const is_call = speaker == "function_call";
  auto const* const target = is_call ? "tool_calls" : "content";
  // Beside a field of that name, "value" stays, so that it is not lost in silence.
  if (!turn[target].is_null()) return converted;
  if (is_call && turn["content"].is_null()) converted = converted.with("content", "");
  return without(converted, {"value"})
      .with(target, is_call ? tool_calls_in(turn["value"], where) : turn["value"]);
}

Value::List messages_in(DataRow const& row, char const* name) {
  auto turns = turns_in(row, name);
  for (auto& turn : turns) turn = from_sharegpt(turn, row.where());
  return turns;
}

/// Gives each turn its own of the marks that the row has as a list. A turn's own 0 stands.
void share_out_marks(DataRow const& row, IgnoredFields const& ignored, Value::List& turns) {
  for (auto const* name : turn_marks) {
    auto const* const field = row.find(name);
    if (field == nullptr || ignored.contains(name) || ignored.contains(field->column)) continue;
    if (!field->numeric || field->shape != Shape{std::ssize(turns)}) continue;
    auto const& marks = row.numbers(name).numbers;
    for (std::size_t i = 0; i < turns.size(); ++i) {
      if (turns[i].kind() != Kind::map) continue;
      auto const& own = turns[i][name];
      if (own != 0 && own != Value(false)) turns[i] = turns[i].with(name, marks[i]);
    }
  }
}

/// Data sets have "documents" of other kinds too, which no template takes.
bool has_documents_for_template(DataRow const& row) {
  if (!row.is_filled("documents")) return false;
  auto const documents = row.contents(*row.find("documents"));
  return documents.kind() == Kind::list && std::ranges::all_of(documents.items(), [](auto& each) {
           return each.kind() == Kind::map;
         });
}

bool holds_messages(DataRow const& row, char const* name) {
  auto const* const field = row.find(name);
  if (field == nullptr) return false;
  if (!row.in_table()) return field->kind == Kind::list;
  auto const cell = row.contents(*field);
  auto const first = cell.kind() == Kind::list && !cell.items().empty() ? cell.items()[0] : Value();
  if (first.kind() == Kind::map) return has_key(first, "role") || has_key(first, "from");
  // As pandas writes a list, which is then refused for not being JSON.
  return field->text.starts_with("[{") && field->text.find("role") != std::string::npos &&
         field->text.find("content") != std::string::npos;
}

}  // namespace

bool is_conversation(DataRow const& row, RowForm form) {
  if (form == RowForm::completion) return holds_messages(row, "prompt");
  return form == RowForm::messages || form == RowForm::sharegpt || form == RowForm::alpaca;
}

Value conversation_fields(DataRow const& row, RowForm form, IgnoredFields const& ignored) {
  auto fields = Value::map(
      {{"tools", row.value("tools")}, {"chat_template_kwargs", row.value("chat_template_kwargs")}});
  if (has_documents_for_template(row)) fields = fields.with("documents", row.value("documents"));
  if (form == RowForm::alpaca) return fields.with("messages", Value::list(from_alpaca(row)));
  if (form != RowForm::completion) {
    auto turns = messages_in(row, form == RowForm::sharegpt ? "conversations" : "messages");
    share_out_marks(row, ignored, turns);
    return fields.with("messages", with_opening(row, std::move(turns)));
  }
  auto turns = messages_in(row, "prompt");
  auto const prompt_turns = std::ssize(turns);
  std::ranges::move(messages_in(row, "completion"), std::back_inserter(turns));
  share_out_marks(row, ignored, turns);
  auto const completion = turns.begin() + prompt_turns;
  return fields.with("prompt", with_opening(row, {turns.begin(), completion}))
      .with("completion", Value::list({completion, turns.end()}));
}

}  // namespace keel
