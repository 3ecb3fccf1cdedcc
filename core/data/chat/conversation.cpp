#include <fmt/core.h>

#include <algorithm>

#include "data/chat.hpp"
#include "data/files/json_walk.hpp"
#include "spec/json.hpp"

namespace keel {
namespace {

using Kind = Value::Kind;

/// Data sets with one schema for all rows keep what varies as a string of JSON.
Value unpacked(Value const& row, std::string const& name, Kind wanted) {
  auto value = row[name];
  if (value.kind() == Kind::text) {
    value = value.text().empty() ? Value() : parse_json(value.text(), '"' + name + '"');
  }
  if (value.is_null() || value.kind() == wanted) return value;
  throw InputError(fmt::format("\"{}\" is {}; it has to be {}.", name, describe_json(value.kind()),
                               describe_json(wanted)));
}

bool is_list_of_maps(Value const& value) {
  return value.kind() == Kind::list && !value.items().empty() &&
         std::all_of(value.items().begin(), value.items().end(),
                     [](Value const& item) { return item.kind() == Kind::map; });
}

Value variables_in(Value const& row) {
  Value::Map variables;
  // An empty list counts as none, as in TRL: Llama's template would write its preamble for it.
  if (auto const tools = unpacked(row, "tools", Kind::list); is_list_of_maps(tools)) {
    variables.emplace_back("tools", tools);
  } else if (!tools.is_null() && !tools.items().empty()) {
    throw InputError("each of \"tools\" has to be an object, the tool's JSON schema.");
  }
  if (is_list_of_maps(row["documents"])) variables.emplace_back("documents", row["documents"]);
  auto const more = unpacked(row, "chat_template_kwargs", Kind::map);
  for (auto const& entry : more.entries()) {
    for (auto const* option :
         {"messages", "chat_template", "add_generation_prompt", "continue_final_message",
          "sanitize_control_tokens", "truncation", "max_length", "padding", "tokenizer_kwargs"}) {
      if (entry.first != option || entry.second.is_null() || entry.second == Value(false)) continue;
      throw InputError(fmt::format(
          "\"chat_template_kwargs\" has \"{}\", which a row cannot set. Remove it.", option));
    }
    variables.push_back(entry);
  }
  return Value::map(std::move(variables));
}

/// What is wrong with a message, or nothing.
std::string fault_of(Value const& message) {
  if (message.kind() != Kind::map) return "is " + describe_json(message.kind());
  auto const& role = message["role"];
  auto const& content = message["content"];
  if (role.is_null()) return "has no \"role\"";
  if (role.kind() != Kind::text) return "has " + describe_json(role.kind()) + " as its \"role\"";
  if (content.is_null()) {
    bool const says_otherwise =
        role != "user" &&
        std::any_of(message.entries().begin(), message.entries().end(), [](auto const& entry) {
          auto const& key = entry.first;
          bool const can_stand_alone = key.starts_with("tool") || key.starts_with("function") ||
                                       key.starts_with("reasoning") || key == "thinking";
          return can_stand_alone && !entry.second.is_null();
        });
    return says_otherwise ? "" : "has no \"content\"";
  }
  bool const is_result = role == "tool" || role == "ipython";
  if (is_result || content.kind() == Kind::text || content.kind() == Kind::list) return "";
  return "has " + describe_json(content.kind()) + " as its \"content\"";
}

void append_messages(Value const& row, std::string const& name, Value::List& messages) {
  if (row[name].kind() != Kind::list) {
    throw InputError(fmt::format("\"{}\" is {}; it has to be a list of messages.", name,
                                 describe_json(row[name].kind())));
  }
  for (auto const& message : row[name].items()) {
    messages.push_back(message);
    if (auto const fault = fault_of(message); !fault.empty()) {
      throw InputError(
          fmt::format(R"(message {} {}. Each has to be {{"role": "...", "content": "..."}}.)",
                      messages.size(), fault));
    }
    auto const& weight = message["weight"];
    if (weight.is_null() || weight.kind() == Kind::boolean || weight == 0 || weight == 1) continue;
    throw InputError(fmt::format("message {} has the \"weight\" {:.40}; it has to be 0 or 1.",
                                 messages.size(), to_string(weight)));
  }
}

}  // namespace

Conversation conversation_in(Value const& row) {
  Conversation conversation{{}, variables_in(row)};
  if (!row["messages"].is_null()) {
    append_messages(row, "messages", conversation.messages);
    return conversation;
  }
  append_messages(row, "prompt", conversation.messages);
  conversation.prompt_messages = conversation.messages.size();
  append_messages(row, "completion", conversation.messages);
  return conversation;
}

std::optional<Conversation> with_parts_joined(Conversation conversation) {
  auto const is_text = [](Value const& part) {
    return part.kind() == Kind::map && part["type"] == "text" && part["text"].kind() == Kind::text;
  };
  bool changed = false;
  for (auto& message : conversation.messages) {
    if (message["content"].kind() != Kind::list) continue;
    auto const& parts = message["content"].items();
    if (!std::all_of(parts.begin(), parts.end(), is_text)) continue;
    std::string text;
    for (auto const& part : parts) text += part["text"].text();
    message = message.with("content", std::move(text));
    changed = true;
  }
  return changed ? std::optional(std::move(conversation)) : std::nullopt;
}

}  // namespace keel
