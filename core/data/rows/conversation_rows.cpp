#include "data/rows/conversation_rows.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "base/suggest.hpp"
#include "base/values.hpp"
#include "data/chat.hpp"
#include "data/files/json_values.hpp"

namespace keel {
namespace {

using Kind = Value::Kind;

bool is_message(Value const& value) {
  return value.kind() == Kind::map && (has_key(value, "role") || has_key(value, "from"));
}

Value::List turns_in(DataRow const& row, std::string const& name) {
  auto const* const field = row.find(name);
  auto const turns = field != nullptr ? row.contents(*field) : Value();
  if (turns.kind() == Kind::list && field->is_filled()) return row.value(name).items();
  if (is_message(turns)) return {row.value(name)};
  if (turns.kind() == Kind::text && turns.text().starts_with('[')) row.value(name);  // says why
  throw InputError(row.where(), fmt::format("\"{}\" is {}; it has to be a list of messages.", name,
                                            row.is_filled(name) ? describe(turns) : "empty"));
}

/// The row's "system" stays unused if the conversation has one of its own.
Value with_opening(DataRow const& row, Value::List turns) {
  auto const* const system = row.find("system");
  auto const is_system = [](Value const& turn) {
    return turn.kind() == Kind::map && turn["role"] == "system";
  };
  if (row.is_filled("system") && system->kind == Kind::text &&
      std::ranges::none_of(turns, is_system))
    turns.insert(turns.begin(), message_of("system", row.text("system")));
  return Value::list(std::move(turns));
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

}  // namespace

Value::List messages_in(DataRow const& row, std::string const& field) {
  auto turns = turns_in(row, field);
  for (auto& turn : turns) turn = from_sharegpt(turn, row.where());
  return turns;
}

bool holds_messages(DataRow const& row, std::string const& name) {
  auto const* const field = row.find(name);
  if (field == nullptr) return false;
  if (!row.in_table()) return field->kind == Kind::list || is_message(field->tree);
  auto const cell = row.contents(*field);
  bool const is_list = cell.kind() == Kind::list && !cell.items().empty();
  if (is_message(is_list ? cell.items()[0] : cell)) return true;
  // As pandas writes a list, which is then refused for not being JSON.
  return field->text.starts_with("[{") && field->text.find("role") != std::string::npos &&
         field->text.find("content") != std::string::npos;
}

Value conversation_fields(DataRow const& row, Value::List turns, Value::List const& answer,
                          IgnoredFields const& ignored) {
  auto fields = Value::map(
      {{"tools", row.value("tools")}, {"chat_template_kwargs", row.value("chat_template_kwargs")}});
  if (has_documents_for_template(row)) fields = fields.with("documents", row.value("documents"));
  auto const prompt_turns = std::ssize(turns);
  turns.insert(turns.end(), answer.begin(), answer.end());
  share_out_marks(row, ignored, turns);
  if (answer.empty()) return fields.with("messages", with_opening(row, std::move(turns)));
  auto const completion = turns.begin() + prompt_turns;
  return fields.with("prompt", with_opening(row, {turns.begin(), completion}))
      .with("completion", Value::list({completion, turns.end()}));
}

}  // namespace keel
