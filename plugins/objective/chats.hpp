#pragma once

#include <keel/examples.hpp>

namespace keel::objectives {

inline Value message(char const* role, Value const& content) {
  return Value::map({{"role", role}, {"content", content}});
}

/// What leads up to the answer of an Alpaca row, as LLaMA-Factory reads it.
inline Value::List alpaca_prompt(DataRow const& row) {
  Value::List messages;
  auto const history = row.value("history");
  auto const require_pairs = [&](bool holds) {
    if (holds) return;
    throw InputError(row.where(), "\"history\" has to be a list of [question, answer] pairs.");
  };
  require_pairs(history.is_null() || history.kind() == Value::Kind::list);
  for (auto const& exchange : history.is_null() ? Value::List() : history.items()) {
    require_pairs(exchange.kind() == Value::Kind::list && exchange.items().size() == 2);
    messages.push_back(message("user", exchange.items()[0]));
    messages.push_back(message("assistant", exchange.items()[1]));
  }
  auto question = row.text("instruction");
  if (row.is_filled("input")) question += (question.empty() ? "" : "\n") + row.text("input");
  messages.push_back(message("user", question));
  return messages;
}

/// `fields`, and those that a conversation may have.
inline std::vector<std::string> with_chat_fields(std::vector<std::string> fields) {
  fields.insert(fields.end(), {"messages", "conversations", "tools", "documents", "system",
                               "chat_template_kwargs", "instruction", "input", "history"});
  return fields;
}

}  // namespace keel::objectives
