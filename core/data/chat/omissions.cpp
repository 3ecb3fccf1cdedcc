#include "data/chat/omissions.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/suggest.hpp"
#include "base/values.hpp"
#include "data/rows/token_search.hpp"

namespace keel {
namespace {

using jinja::Object;
using jinja::Text;

std::string key_of(std::pair<Object, Object> const& entry) {
  return std::string(entry.first.text().view());
}

std::string quoted_name(std::string const& name) { return to_string(Value(name)); }

/// Asks of the parts of a script whether the output has them. An ignored key hides all below it.
class Trace {
 public:
  Trace(Transcript const& whole, TemplateWords const& words, IgnoredFields const& ignored)
      : output_(whole.text.view()),
        runs_(whole.text.runs().begin(), whole.text.runs().end()),
        words_(words),
        ignored_(ignored) {
    std::ranges::stable_sort(runs_, {}, &jinja::Run::source);
  }

  /// All that the output has of a text or a number.
  std::string shown_of(Object const& leaf) const {
    auto const* const text = leaf.get<Text>();
    auto const source = text == nullptr        ? leaf.source
                        : text->runs().empty() ? jinja::no_source
                                               : text->runs().front().source;
    std::string shown;
    if (source == jinja::no_source) return shown;
    auto run = std::ranges::lower_bound(runs_, source, {}, &jinja::Run::source);
    for (; run != runs_.end() && run->source == source; ++run) {
      shown += output_.substr(run->begin, run->end - run->begin);
    }
    return shown;
  }

  bool shows_text(Object const& text) const {
    auto const shown = shown_of(text);
    auto const given = text.text().view();
    return shown == given || words_.substance_of(shown) >= words_.substance_of(given);
  }

  /// A call's arguments, or a tool's result. True, false and null may be in the template's words.
  bool shows_data(Object const& data, bool with_keys) const {
    if (data.is<Text>()) return shows_text(data);
    if (data.list() != nullptr) {
      return std::ranges::all_of(data.list()->items,
                                 [&](auto const& item) { return shows_data(item, with_keys); });
    }
    if (data.dict() == nullptr)
      return data.is<bool>() || !data.is_number() || !shown_of(data).empty();
    return all_entries(data, [&](auto const& entry) {
      return (!with_keys || shows_text(entry.first)) && shows_data(entry.second, with_keys);
    });
  }

  /// A field of a message or of a part, of which its name's kind says what is owed.
  bool shows_field(Object const& field, FieldKind kind) const {
    if (kind == FieldKind::metadata || field.is<jinja::None>()) return true;
    if (field.is<Text>()) return !is_owed(kind, field.text().view()) || shows_text(field);
    if (field.list() != nullptr) {
      return std::ranges::all_of(field.list()->items,
                                 [&](auto const& item) { return shows_field(item, kind); });
    }
    if (field.dict() == nullptr) return kind < FieldKind::content || !shown_of(field).empty();
    return all_entries(field, [&](auto const& entry) { return shows_entry(entry, kind); });
  }

  bool shows_entry(std::pair<Object, Object> const& entry, FieldKind outer) const {
    auto const key = key_of(entry);
    if (outer == FieldKind::mark) return shows_field(entry.second, outer);
    if (outer == FieldKind::unknown) {
      return shows_field(entry.second, std::min(kind_of_field(key), FieldKind::texts));
    }
    if (key == "arguments" || key == "args" || key == "input" || key == "parameters")
      return shows_data(entry.second, true);
    return shows_field(entry.second, key == "name" ? FieldKind::texts : kind_of_field(key));
  }

  /// The key under which something of a tool is first missing; `key` is the one above `schema`. A
  /// template puts types and limits into its own words, but not names and texts.
  std::optional<std::string> gap_in(Object const& schema, std::string const& key) const {
    static std::set<std::string> const in_own_words = {"type",    "required", "format", "title",
                                                       "$schema", "$ref",     "$id",    "id"};
    if (schema.is<Text>() && !shows_text(schema)) return key;
    for (auto const& item : schema.list() != nullptr ? schema.list()->items : Object::Items()) {
      if (auto gap = gap_in(item, key)) return gap;
    }
    if (schema.dict() == nullptr) return std::nullopt;
    for (auto const& entry : schema.dict()->entries) {
      auto const own = key_of(entry);
      bool const is_parameter = key == "properties";
      if (entry.second.is<jinja::None>() || ignored_.contains(own)) continue;
      if (is_parameter && !shows_text(entry.first)) return key;
      if (!is_parameter && in_own_words.contains(own)) continue;
      if (auto gap = gap_in(entry.second, is_parameter ? "parameters" : own)) return gap;
    }
    return std::nullopt;
  }

  /// Whether a call has arguments, and all of them are shown.
  bool shows_arguments(Object const& call) const {
    if (call.dict() == nullptr) return false;
    auto const& entries = call.dict()->entries;
    if (auto const* const inner = jinja::find_entry(entries, Text("function")))
      return shows_arguments(*inner);
    auto const* const arguments = jinja::find_entry(entries, Text("arguments"));
    return arguments != nullptr && jinja::is_true(*arguments) && shows_data(*arguments, true);
  }

  bool shows_document(Object const& document) const {
    return document.dict() == nullptr || all_entries(document, [&](auto const& entry) {
             auto const kind = kind_of_field(key_of(entry));
             bool const is_metadata = kind == FieldKind::metadata && key_of(entry) != "title";
             return is_metadata || shows_field(entry.second, FieldKind::texts);
           });
  }

 private:
  template <class Holds>
  bool all_entries(Object const& map, Holds const& holds) const {
    return std::ranges::all_of(map.dict()->entries, [&](auto const& entry) {
      return ignored_.contains(key_of(entry)) || holds(entry);
    });
  }

  std::string_view output_;
  std::vector<jinja::Run> runs_;  // by source
  TemplateWords const& words_;
  IgnoredFields const& ignored_;
};

/// Those that its tools and calls name.
std::set<std::string> functions_in(Conversation const& conversation) {
  std::set<std::string> names;
  auto const add_names = [&](Value const& list) {
    for (auto const& each : items_of(list)) {
      if (each.kind() != Value::Kind::map) continue;
      bool const is_wrapped = each["function"].kind() == Value::Kind::map;
      names.insert(unquoted_text((is_wrapped ? each["function"] : each)["name"]));
    }
  };
  add_names(conversation.variables["tools"]);
  for (auto const& message : conversation.messages) add_names(message["tool_calls"]);
  return names;
}

class OmissionFinder {
 public:
  OmissionFinder(Transcript const& whole, Conversation const& conversation,
                 TemplateWords const& words, IgnoredFields const& ignored)
      : trace_(whole, words, ignored),
        functions_(functions_in(conversation)),
        is_in_output_(search_in(whole.text.view())),
        words_(words),
        ignored_(ignored) {}

  void check_variable(std::string const& name, Object const& value) {
    if (ignored_.contains(name)) return;
    if (name == "tools") {
      auto const gap = trace_.gap_in(value, name);
      if (!gap) return;
      // Ignoring a detail leaves the rest checked.
      bool const is_detail =
          gap != name && gap != "name" && gap != "properties" && words_.names(name);
      add(is_detail ? Omission{*gap, fmt::format("some {} in \"tools\"", quoted_name(*gap))}
                    : Omission{name, quoted_name(name)});
    } else if (name == "documents" && value.list() != nullptr) {
      auto const is_shown = [&](Object const& each) { return trace_.shows_document(each); };
      if (!std::ranges::all_of(value.list()->items, is_shown)) add({name, quoted_name(name)});
    } else if (!words_.names(name) && !ignored_.contains("chat_template_kwargs") &&
               !trace_.shows_field(value, FieldKind::texts)) {
      add({name, quoted_name(name) + " of \"chat_template_kwargs\""});
    }
  }

  void check_message(Value const& given, Object const& traced, std::size_t index) {
    auto const& role = given["role"].text();
    if (ignored_.contains(role)) return;
    for (auto const& [key, value] : given.entries()) {
      if (value.is_null() || std::ranges::count(turn_marks, key) > 0) continue;
      auto const& field = *jinja::find_entry(traced.dict()->entries, Text(key));
      if (key == "content") {
        check_content(field, role, index);
      } else if (key == "name" && field.is<Text>()) {
        // A result's name only points to its call. Others stand in headers, which have no source.
        bool const answers_call = role != "assistant" && functions_.contains(value.text());
        if (!answers_call && !is_in_output_(field.text().view())) add(omitted_field(key, index));
      } else if (key == "tool_calls" && shows_calls_by_arguments(field)) {
        continue;
      } else if (is_medium(key)) {
        if (jinja::is_true(field)) add(omitted_field(key, index));
      } else if (!trace_.shows_field(field, kind_of_field(key == "value" ? "content" : key))) {
        add(omitted_field(key, index));
      }
    }
  }

  std::vector<Omission> omissions;

 private:
  /// Where there is no other function to tell it from, a call loses nothing with its name.
  bool shows_calls_by_arguments(Object const& calls) const {
    return functions_.size() == 1 && calls.list() != nullptr &&
           std::ranges::all_of(calls.list()->items,
                               [&](auto const& call) { return trace_.shows_arguments(call); });
  }

  void add(Omission omission) {
    if (ignored_.contains(omission.name)) return;
    if (std::ranges::count(omissions, omission.name, &Omission::name) > 0) return;
    constexpr std::size_t most = 100;
    if (omissions.size() < most) omissions.push_back(std::move(omission));
  }

  void check_content(Object const& content, std::string const& role, std::size_t index) {
    if (content.list() != nullptr) {
      for (auto const& part : content.list()->items) check_part(part, role, index);
    } else if (content.is<Text>()) {
      check_text(content, role, index);
    } else if (!trace_.shows_data(content, false)) {
      add_content(role, index);
    }
  }

  void check_text(Object const& text, std::string const& role, std::size_t index) {
    if (trace_.shows_text(text)) return;
    auto const given = text.text().view();
    auto const shown = trace_.shown_of(text);
    auto const answer = words_.after_markup(given);
    bool const lacks_only_reasoning = role == "assistant" && answer.size() < given.size() &&
                                      words_.substance_of(shown) >= words_.substance_of(answer);
    if (lacks_only_reasoning) {
      add({"reasoning", fmt::format("the reasoning in the \"content\" of message {}", index + 1)});
    } else if (shown.empty()) {
      add_content(role, index);
    } else {
      add({"content", "some of " + omitted_field("content", index).what});
    }
  }

  void add_content(std::string const& role, std::size_t index) {
    if (role == "user" || role == "assistant") return add(omitted_field("content", index));
    if (ignored_.contains("content")) return;
    add({role, fmt::format("message {}, whose role is {}", index + 1, quoted_name(role))});
  }

  void check_part(Object const& part, std::string const& role, std::size_t index) {
    if (part.dict() == nullptr) return check_content(part, role, index);
    auto const& entries = part.dict()->entries;
    auto const typed = std::ranges::find(entries, "type", key_of);
    std::string const type(
        typed != entries.end() && typed->second.is<Text>() ? typed->second.text().view() : "text");
    if (ignored_.contains(type)) return;
    // Python's print of the list has all the text, but no model should learn to write that.
    bool const is_result = role == "tool" || role == "ipython";
    if (is_result && std::ranges::count(entries, "text", key_of) == 0) {
      if (!trace_.shows_data(part, false)) add_content(role, index);
      return;
    }
    if (!is_result && typed != entries.end() && !trace_.shown_of(typed->first).empty()) {
      return add(type == "text" ? omitted_field("content", index) : omitted_part(type, index));
    }
    for (auto const& entry : entries) {
      auto const key = key_of(entry);
      if (key == "text" && entry.second.is<Text>()) {
        check_text(entry.second, role, index);
      } else if (!ignored_.contains(key) && !trace_.shows_entry(entry, FieldKind::content)) {
        add(type == "text" ? omitted_field(key, index) : omitted_part(type, index));
      }
    }
  }

  Trace trace_;
  std::set<std::string> functions_;
  TokenSearch is_in_output_;
  TemplateWords const& words_;
  IgnoredFields const& ignored_;
};

std::string_view way_to_keep(std::string const& name) {
  if (is_medium(name)) return "The model reads only text.";
  if (usual_name(name) == "reasoning") {
    return "Many templates keep only the last answer's reasoning: give each answer a row that ends "
           "with it, or use a template that keeps it all.";
  }
  if (kind_of_field(name) == FieldKind::mark) return "Give whole turns a \"weight\" of 0 or 1.";
  return "Put a chat_template.jinja that shows it beside the tokenizer.json.";
}

}  // namespace

Omission omitted_field(std::string const& name, std::size_t message) {
  return {name, fmt::format("the {} of message {}", quoted_name(name), message + 1)};
}

Omission omitted_part(std::string const& type, std::size_t message) {
  return {type, fmt::format("the {} part of message {}", quoted_name(type), message + 1)};
}

std::vector<Omission> omissions_in(Transcript const& whole, Conversation const& conversation,
                                   Script const& script, TemplateWords const& words,
                                   IgnoredFields const& ignored) {
  OmissionFinder finder(whole, conversation, words, ignored);
  for (std::size_t i = 0; i < script.size(); ++i) {
    finder.check_message(conversation.messages[i], script.message(i), i);
  }
  for (auto const& entry : conversation.variables.entries()) {
    finder.check_variable(entry.first, *script.variable(entry.first));
  }
  return std::move(finder.omissions);
}

void refuse_omissions(std::vector<Omission> const& omissions, IgnoredFields const& ignored) {
  std::vector<std::string> names;
  std::vector<std::string> things;
  for (auto const& omission : omissions) {
    if (std::ranges::count(names, omission.name) > 0) continue;
    names.push_back(omission.name);
    things.push_back(omission.what);
  }
  throw InputError(fmt::format("the chat template leaves out {}. {} To go on without {}, add {}",
                               listing(things, "and"), way_to_keep(names.front()),
                               names.size() == 1 ? "it" : "them", ignored.override_with(names)));
}

}  // namespace keel
