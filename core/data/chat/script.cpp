#include "data/chat/script.hpp"

#include <set>

namespace keel {
namespace {

using jinja::Object;
using jinja::Text;

/// Templates know a message's reasoning under two names, and data sets under three.
Value with_reasoning_aliases(Value const& message) {
  for (auto const* key : {"reasoning_content", "thinking", "reasoning"}) {
    auto const& reasoning = message[key];
    if (reasoning.is_null()) continue;
    Value::Map entries = {
        {"thinking", message["thinking"].is_null() ? reasoning : message["thinking"]}};
    for (auto const& entry : message.entries()) {
      if (entry.first != "thinking" && !entry.second.is_null()) entries.push_back(entry);
    }
    return Value::map(std::move(entries)).with("reasoning_content", reasoning);
  }
  return message;
}

}  // namespace

std::string_view Transcript::before(std::size_t index) const {
  auto const begin = index > 0 ? quotes[index - 1].end : 0;
  return text.view().substr(begin,
                            (index < quotes.size() ? quotes[index].begin : text.size()) - begin);
}

Script::Script(Conversation const& conversation, jinja::Template const& layout,
               Value const& variables, std::tm const& today)
    : layout_(layout), today_(today) {
  jinja::check_count(conversation.messages.size());
  for (auto const* group : {&variables, &conversation.variables}) {
    for (auto const& [name, value] : group->entries()) {
      variables_.emplace_back(Text(name), jinja::from_value(value));
    }
  }
  for (auto const& message : conversation.messages) add(with_reasoning_aliases(message));
}

void Script::add(Value const& message) {
  auto const& weight = message["weight"];
  Turn const turn{message["role"] == "assistant", weight != 0 && weight != Value(false)};
  Object::Entries entries;
  for (auto const& [key, value] : message.entries()) {
    if (value.is_null()) continue;
    bool const in_header = key == "role" || (key == "name" && turn.is_answer);
    bool const in_calls = key == "tool_calls";
    auto const source_for = [&](std::string_view holder) {
      if (in_header) return jinja::no_source;
      fields_.push_back({messages_.size(), in_calls && (holder == "name" || holder == "id")});
      return static_cast<jinja::Source>(fields_.size() - 1);
    };
    entries.emplace_back(Text(key), jinja::from_value(value, source_for));
  }
  messages_.push_back(jinja::make_dict(std::move(entries)));
  turns_.push_back(turn);
}

Transcript Script::render(std::size_t count, bool open_answer) const {
  auto variables = variables_;
  variables.emplace_back(Text("messages"),
                         jinja::make_list({messages_.begin(), messages_.begin() + count}));
  variables.emplace_back(Text("add_generation_prompt"), open_answer);
  Transcript transcript{layout_.render(variables, today_), {}};
  std::set<jinja::Source> named;
  for (auto const& run : transcript.text.runs()) {
    if (run.source == jinja::no_source) continue;
    auto const& field = fields_[run.source];
    if (field.names_call && !named.insert(run.source).second) continue;
    transcript.quotes.push_back({run.begin, run.end, run.source, field.message});
  }
  return transcript;
}

}  // namespace keel
