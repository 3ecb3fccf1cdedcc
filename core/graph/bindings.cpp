#include "graph/bindings.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <keel/options.hpp>

#include "base/suggest.hpp"
#include "base/values.hpp"
#include "graph/syntax.hpp"

namespace keel {
namespace {

using Kind = Value::Kind;

/// A default that is written as a boolean or a number says what may replace it.
Value like_default(std::string const& name, Value const& value, Value const& fallback,
                   std::string const& where) {
  auto const checked = [&](OptionType type) {
    return resolve({{name, type}}, Value::map({{name, value}}), where)[name];
  };
  if (fallback.kind() == Kind::boolean) return checked(OptionType::boolean);
  return is_number(fallback) && value.kind() != Kind::integer ? checked(OptionType::number) : value;
}

constexpr std::size_t most_parameters = 4096;

class Binder {
 public:
  Binder(Value const& defaults, Value const& given, Names const* given_among, Names const& outer,
         std::string const& where)
      : given_among_(given_among), outer_(outer), where_(where) {
    if (auto const count = entries_of(defaults, "with").size(); count > most_parameters) {
      throw InputError(defaults.key_position(),
                       fmt::format("`with` has {} keys; the limit is {}.", count, most_parameters));
    }
    for (auto const& [name, value] : entries_of(defaults, "with")) {
      check_name(name, value.key_position(), "parameter");
      if (name == "batch" || name == "seq" || name == "index" ||
          name.find('.') != std::string::npos) {
        throw InputError(value.key_position(),
                         fmt::format("a parameter cannot be called '{}': Keel sets batch, seq and "
                                     "index, and a name has no dot.",
                                     name));
      }
      defaults_.emplace(name, value);
    }
    for (auto const& [name, value] : entries_of(given, "with")) {
      if (!defaults_.contains(name)) {
        throw InputError(value.key_position(),
                         fmt::format("unknown key {} in {}.{}", describe(name), where,
                                     defaults_.empty() ? " It has no parameters."
                                                       : suggest(name, keys_of(defaults_))));
      }
      if (!value.is_null()) given_.emplace(name, value);
    }
  }

  Bindings all() {
    for (auto const& entry : defaults_) value_of(entry.first);
    return std::move(bound_);
  }

 private:
  Value value_of(std::string const& name) {
    if (auto const found = bound_.find(name); found != bound_.end()) return found->second;
    enter(name);
    // In its own definition, a name has the meaning that it has outside.
    auto const find = [&](std::string const& other) -> std::optional<Value> {
      if (other != name && defaults_.contains(other)) return value_of(other);
      return outer_.find(other);
    };
    Names const names{find, [&] { return names_of(defaults_, outer_).known(); }};
    auto const& fallback = defaults_.at(name);
    auto const given = given_.find(name);
    auto value =
        given == given_.end()
            ? evaluate_setting(fallback, names)
            : like_default(
                  name,
                  evaluate_setting(given->second, given_among_ != nullptr ? *given_among_ : names),
                  fallback, where_);
    pending_.pop_back();
    bound_.emplace(name, value);
    return value;
  }

  void enter(std::string const& name) {
    constexpr std::size_t most_levels = 32;
    auto const first = std::find(pending_.begin(), pending_.end(), name);
    auto where = defaults_.at(name).position();
    if (first != pending_.end()) {
      std::string cycle;
      for (auto link = first; link != pending_.end(); ++link) {
        cycle += *link + " -> ";
        if (given_.contains(*link)) where = given_.at(*link).position();
      }
      throw InputError(
          where,
          fmt::format("parameters are defined by each other: {}{}. Give one of them a value.",
                      cycle, name));
    }
    if (pending_.size() == most_levels) {
      throw InputError(where,
                       fmt::format("parameters depend on each other beyond the limit of {} levels.",
                                   most_levels));
    }
    pending_.push_back(name);
  }

  Bindings defaults_;
  Bindings given_;
  Bindings bound_;
  Names const* given_among_;
  Names const& outer_;
  std::string const& where_;
  std::vector<std::string> pending_;
};

}  // namespace

Names names_of(Bindings const& bindings, Names const& outer) {
  auto const find = [&bindings, &outer](std::string const& name) -> std::optional<Value> {
    auto const found = bindings.find(name);
    return found != bindings.end() ? found->second : outer.find(name);
  };
  auto const known = [&bindings, &outer] {
    auto names = keys_of(bindings);
    for (auto& name : outer.known()) {
      if (!bindings.contains(name)) names.push_back(std::move(name));
    }
    return names;
  };
  return {find, known};
}

Names const& no_names() {
  static Names const none{[](std::string const& /*name*/) { return std::optional<Value>(); },
                          [] { return std::vector<std::string>(); }};
  return none;
}

Bindings bind_section(Value const& defaults, Value const& given, Names const* given_among,
                      Names const& outer, std::string const& where) {
  return Binder(defaults, given, given_among, outer, where).all();
}

void check_requirements(Value const& conditions, Names const& names) {
  for (auto const& condition : items_of(conditions)) {
    Bindings used;
    auto const find = [&](std::string const& name) {
      auto value = names.find(name);
      if (value) used.emplace(name, *value);
      return value;
    };
    if (is_true(evaluate(condition, Names{find, names.known}))) continue;
    // Point at what the user set, if anything, rather than into a file that they did not write.
    auto where = condition.position();
    std::vector<std::string> facts;
    for (auto const& [name, value] : used) {
      facts.push_back(value.kind() == Kind::number
                          ? fmt::format("{} is {:.8g}", name, value.number())
                          : fmt::format("{} is {}", name, describe(value)));
      auto const& file = value.position().file;
      if (!file.empty() && file != condition.position().file) where = value.position();
    }
    throw InputError(
        where, fmt::format("the model requires {}{}{}.",
                           condition.kind() == Kind::text ? condition.text() : describe(condition),
                           facts.empty() ? "" : ", but ", listing(facts, "and")));
  }
}

Value evaluate_word(Value const& setting, Names const& names) {
  if (setting.kind() != Kind::text) return setting;
  if (!is_name(setting.text()) && setting.text().find(" if ") == std::string::npos) return setting;
  auto const value = evaluate_setting(setting, names);
  return value.is_null() || value.kind() == Kind::text ? value : evaluate_reference(setting, names);
}

void check_name(std::string const& name, Position const& where, char const* what) {
  constexpr std::size_t longest = 200;
  bool const is_keyword = name == "true" || name == "false" || name == "null" || name == "not";
  if (is_name(name) && !is_keyword && name.size() <= longest && !name.ends_with('.')) return;
  throw InputError(where, fmt::format("{} is not a valid {} name. Use up to {} letters, digits, _ "
                                      "and ., starting with a letter.",
                                      describe(name), what, longest));
}

Value::Map const& entries_of(Value const& section, char const* what) {
  if (!section.is_null() && section.kind() != Kind::map) {
    throw InputError(
        section.position(),
        fmt::format("'{}' must be a map of names to settings, not {}.", what, describe(section)));
  }
  return section.entries();
}

}  // namespace keel
