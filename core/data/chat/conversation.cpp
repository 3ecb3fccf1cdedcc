#include <fmt/core.h>

#include <algorithm>

#include "base/values.hpp"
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
         std::ranges::all_of(value.items(),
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
  check_template_variables(more);
  for (auto const& entry : more.entries()) {
    if (!entry.second.is_null()) variables.push_back(entry);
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
        role != "user" && std::ranges::any_of(message.entries(), [](auto const& entry) {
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

bool is_on(Value const& mark) { return mark == 1 || mark == Value(true); }
bool is_off(Value const& mark) { return mark == 0 || mark == Value(false); }

Value with_checked_marks(Value message, std::size_t number, IgnoredFields const& ignored) {
  for (auto const* name : turn_marks) {
    auto const mark = message[name];
    if (mark.is_null()) continue;
    if (ignored.contains(name)) {
      message = without(message, {name});
    } else if (!is_on(mark) && !is_off(mark)) {
      throw InputError(
          fmt::format("message {} has the \"{}\" {:.40}, but a turn counts whole or not at all. "
                      "Write 0 or 1 or, to go on without that mark, add {}",
                      number, name, to_string(mark), ignored.override_with({name})));
    }
  }
  return message;
}

void append_messages(Value const& row, std::string const& name, IgnoredFields const& ignored,
                     Value::List& messages) {
  if (row[name].kind() != Kind::list) {
    throw InputError(fmt::format("\"{}\" is {}; it has to be a list of messages.", name,
                                 describe_json(row[name].kind())));
  }
  for (auto const& message : row[name].items()) {
    auto const number = messages.size() + 1;
    if (auto const fault = fault_of(message); !fault.empty()) {
      throw InputError(fmt::format(
          R"(message {} {}. Each has to be {{"role": "...", "content": "..."}}.)", number, fault));
    }
    messages.push_back(with_checked_marks(message, number, ignored));
  }
}

}  // namespace

void check_template_variables(Value const& variables) {
  for (auto const& [name, value] : variables.entries()) {
    for (auto const* option :
         {"messages", "chat_template", "add_generation_prompt", "continue_final_message",
          "sanitize_control_tokens", "truncation", "max_length", "padding", "tokenizer_kwargs"}) {
      if (name != option || value.is_null() || value == Value(false)) continue;
      throw InputError(fmt::format(
          "\"chat_template_kwargs\" has \"{}\", which is not for it to set. Remove it.", option));
    }
  }
}

Conversation conversation_in(Value const& row, IgnoredFields const& ignored) {
  Conversation conversation{{}, variables_in(row)};
  if (!row["messages"].is_null()) {
    append_messages(row, "messages", ignored, conversation.messages);
    return conversation;
  }
  append_messages(row, "prompt", ignored, conversation.messages);
  conversation.prompt_messages = conversation.messages.size();
  append_messages(row, "completion", ignored, conversation.messages);
  return conversation;
}

TurnMark mark_of(Value const& message) {
  auto said = TurnMark::unsaid;
  for (std::string_view const name : turn_marks) {
    auto const& mark = message[name];
    if (mark.is_null()) continue;
    if (is_on(mark) == (name == "masked")) return TurnMark::left_out;
    // A "weight" of 1 is what a turn has anyway.
    if (name != "weight") said = TurnMark::asked_for;
  }
  return said;
}

}  // namespace keel
