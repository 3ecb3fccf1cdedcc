#include "data/chat/script.hpp"

#include <algorithm>
#include <set>

namespace keel {
namespace {

using jinja::Object;
using jinja::Text;

/// Templates know a message's reasoning under two names, and data sets under three.
constexpr std::array reasoning_names = {"reasoning_content", "thinking", "reasoning"};

bool names_reasoning(std::string const& key) {
  return std::ranges::count(reasoning_names, key) > 0;
}

Value with_reasoning_aliases(Value const& message) {
  for (auto const* key : reasoning_names) {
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
  for (auto const& [name, value] : variables.entries()) {
    variables_.emplace_back(Text(name), jinja::from_value(value));
  }
  for (auto const& [name, value] : conversation.variables.entries()) {
    jinja::set_entry(variables_, Text(name),
                     jinja::from_value(value, [&](std::string_view) { return add_field({}); }));
  }
  for (auto const& message : conversation.messages) add(with_reasoning_aliases(message));
}

jinja::Source Script::add_field(Field field) {
  fields_.push_back(field);
  return static_cast<jinja::Source>(fields_.size() - 1);
}

void Script::add(Value const& message) {
  Turn const turn{message["role"] == "assistant", mark_of(message)};
  Object::Entries entries;
  std::optional<Object> reasoning;  // one source, under whichever name the template takes it
  for (auto const& [key, value] : message.entries()) {
    if (value.is_null()) continue;
    bool const in_header = key == "role" || (key == "name" && turn.is_answer);
    bool const in_calls = key == "tool_calls";
    auto const source_for = [&](std::string_view holder) {
      if (in_header) return jinja::no_source;
      return add_field({messages_.size(), in_calls && (holder == "name" || holder == "id")});
    };
    bool const is_alias = names_reasoning(key) && value == message["reasoning_content"];
    if (is_alias && !reasoning) reasoning = jinja::from_value(value, source_for);
    entries.emplace_back(Text(key), is_alias ? *reasoning : jinja::from_value(value, source_for));
  }
  messages_.push_back(jinja::make_dict(std::move(entries)));
  turns_.push_back(turn);
}

Object const* Script::variable(std::string const& name) const {
  return jinja::find_entry(variables_, Text(name));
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
    if (!field.message || (field.names_call && !named.insert(run.source).second)) continue;
    transcript.quotes.push_back({run.begin, run.end, run.source, *field.message});
  }
  return transcript;
}

}  // namespace keel
