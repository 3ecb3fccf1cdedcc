#include "data/chat/rewordings.hpp"

#include <algorithm>

#include "base/values.hpp"
#include "data/files/json_values.hpp"

namespace keel {
namespace {

using Kind = Value::Kind;

std::string type_of_part(Value const& part) {
  if (part.kind() == Kind::text) return "text";
  if (part.kind() != Kind::map) return "content";
  if (part["type"].kind() == Kind::text) return part["type"].text();
  auto const filled = std::ranges::find_if(
      part.entries(), [](auto const& entry) { return !entry.second.is_null(); });
  return !part["text"].is_null() || filled == part.entries().end() ? "text" : filled->first;
}

/// Whether a key beside a part's text would be missed.
bool says_more(std::string const& key, Value const& value) {
  if (key == "text" || value.is_null()) return false;
  auto const kind = kind_of_field(key);
  if (value.kind() == Kind::text) return is_owed(kind, value.text());
  return kind >= FieldKind::texts && value != Value::list({});
}

/// OpenAI writes a call's arguments as JSON inside a string, and Transformers as a map.
Value with_other_arguments(Value const& call, bool may_pack) {
  if (call.kind() != Kind::map) return call;
  if (call["function"].kind() == Kind::map)
    return call.with("function", with_other_arguments(call["function"], may_pack));
  auto const& given = call["arguments"];
  if (given.kind() == Kind::map && may_pack) return call.with("arguments", to_string(given));
  if (given.kind() != Kind::text) return call;
  try {
    auto const arguments = json_value(given.text(), {});
    return arguments.kind() == Kind::map ? call.with("arguments", arguments) : call;
  } catch (InputError const&) {
    return call;
  }
}

Value with_other_calls(Value const& message, bool may_pack) {
  if (message["tool_calls"].kind() != Kind::list) return message;
  auto calls = message["tool_calls"].items();
  for (auto& call : calls) call = with_other_arguments(call, may_pack);
  return message.with("tool_calls", Value::list(std::move(calls)));
}

Value in_parts(Value const& message) {
  if (message["content"].kind() != Kind::text) return message;
  return message.with("content",
                      Value::list({Value::map({{"type", "text"}, {"text", message["content"]}})}));
}

}  // namespace

Rewordings::Rewordings(Conversation given, IgnoredFields const& ignored)
    : current_(std::move(given)), ignored_(ignored) {
  for (std::size_t i = 0; i < current_.messages.size(); ++i) {
    auto& message = current_.messages[i];
    if (message["content"].kind() != Kind::list) continue;
    auto parts = message["content"].items();
    // A template would write placeholders for them, which nothing fills.
    auto const media = std::erase_if(parts, [&](Value const& part) {
      if (!is_medium(type_of_part(part))) return false;
      if (ignored.contains(type_of_part(part))) return true;
      refuse_omissions({omitted_part(type_of_part(part), i)}, ignored);
    });
    if (media > 0) message = message.with("content", Value::list(std::move(parts)));
  }
}

Value Rewordings::as_text(Value const& message, std::size_t index) {
  auto const& content = message["content"];
  if (content.is_null()) return message.with("content", "");
  if (content.kind() != Kind::list) return message;
  auto const known = obstacles_.size();
  std::string text;
  for (auto const& part : content.items()) {
    auto const type = type_of_part(part);
    auto const& own = part.kind() == Kind::map ? part["text"] : part;
    if (!type.ends_with("text") || own.kind() != Kind::text) {
      if (!ignored_.contains(type)) obstacles_.push_back(omitted_part(type, index));
      continue;
    }
    text += own.text();
    if (part.kind() != Kind::map) continue;
    for (auto const& [key, value] : part.entries()) {
      if (says_more(key, value) && !ignored_.contains(key))
        obstacles_.push_back(omitted_field(key, index));
    }
  }
  return obstacles_.size() == known ? message.with("content", std::move(text)) : message;
}

bool Rewordings::advance(bool template_wants_parts, bool template_failed) {
  for (bool changed = false; ++stage_ <= (template_wants_parts ? 3 : 2);) {
    for (std::size_t i = 0; i < current_.messages.size(); ++i) {
      auto& message = current_.messages[i];
      auto const reworded = stage_ == 1   ? as_text(message, i)
                            : stage_ == 2 ? with_other_calls(message, template_failed)
                                          : in_parts(message);
      changed |= reworded["content"] != message["content"] ||
                 reworded["tool_calls"] != message["tool_calls"];
      message = reworded;
    }
    if (changed) return true;
  }
  return false;
}

}  // namespace keel
