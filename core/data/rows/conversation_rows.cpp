#include "data/rows/conversation_rows.hpp"

#include <fmt/core.h>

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

Value::List const& list_in(JsonRow const& row, Value const& fields, char const* name) {
  if (fields[name].kind() == Kind::list) return fields[name].items();
  throw InputError(row.where(),
                   fmt::format("\"{}\" is {}; it has to be a list of messages.", name,
                               row.is_filled(name) ? describe(fields[name]) : "empty"));
}

Value::List opening(JsonRow const& row) {
  if (!row.is_filled("system")) return {};
  return {message("system", row.text("system"))};
}

/// As LLaMA-Factory reads it.
Value::List from_alpaca(JsonRow const& row) {
  auto messages = opening(row);
  for (auto const& exchange : items_of(row.values({"history"})["history"])) {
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
  auto const rest = without(turn, {"from", "value"}).with("role", roles.at(speaker));
  if (speaker != "function_call") return rest.with("content", turn["value"]);
  return rest.with("content", "").with("tool_calls", tool_calls_in(turn["value"], where));
}

Value as_messages(Value::List messages, Value::List const& turns, Position const& where) {
  for (auto const& turn : turns) messages.push_back(from_sharegpt(turn, where));
  bool const has_two_systems = messages.size() > turns.size() && messages.size() > 1 &&
                               messages[1].kind() == Kind::map && messages[1]["role"] == "system";
  if (has_two_systems) messages.erase(messages.begin());  // the conversation's own wins
  return Value::list(std::move(messages));
}

bool holds_messages(JsonRow const& row, char const* name) {
  auto const* const field = row.find(name);
  if (field == nullptr) return false;
  if (!row.in_table()) return field->kind == Kind::list;
  return field->text.starts_with("[{") && field->text.find("role") != std::string::npos &&
         field->text.find("content") != std::string::npos;
}

}  // namespace

bool is_conversation(JsonRow const& row, RowForm form) {
  if (form == RowForm::completion) return holds_messages(row, "prompt");
  return form == RowForm::messages || form == RowForm::sharegpt || form == RowForm::alpaca;
}

Value conversation_fields(JsonRow const& row, RowForm form) {
  std::vector<std::string> names = {"tools", "documents", "chat_template_kwargs"};
  if (form == RowForm::alpaca) {
    return row.values(names).with("messages", Value::list(from_alpaca(row)));
  }
  if (form == RowForm::completion) {
    names.insert(names.end(), {"prompt", "completion"});
    auto fields = row.values(names);
    for (auto const* part : {"prompt", "completion"}) {
      fields = fields.with(part, as_messages({}, list_in(row, fields, part), row.where()));
    }
    return fields;
  }
  bool const sharegpt = form == RowForm::sharegpt;
  auto const* const name = sharegpt ? "conversations" : "messages";
  names.emplace_back(name);
  auto const fields = row.values(names);
  return without(fields, {name})
      .with("messages", as_messages(sharegpt ? opening(row) : Value::List(),
                                    list_in(row, fields, name), row.where()));
}

Value without_extras(Value const& fields) {
  Value::List messages;
  for (auto const& turn : items_of(fields["messages"])) {
    messages.push_back(Value::map({{"role", turn["role"]}, {"content", turn["content"]}}));
  }
  return Value::map({{"messages", Value::list(std::move(messages))}});
}

}  // namespace keel
