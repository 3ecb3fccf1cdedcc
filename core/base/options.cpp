#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <keel/options.hpp>

#include "base/number.hpp"
#include "base/resolve.hpp"
#include "base/suggest.hpp"
#include "base/units.hpp"
#include "base/values.hpp"

namespace keel {
namespace {

using Kind = Value::Kind;

// Each of these gives null for a value that it cannot take.

Value as_boolean(Value const& value) {
  if (value.kind() == Kind::boolean) return value;
  if (value.kind() != Kind::text) return {};
  // YAML 1.1's spellings count only where a boolean is wanted, so `no` can still name something.
  auto const word = spelled_as(value.text(), {"true", "yes", "on", "false", "no", "off"});
  if (word == "true" || word == "yes" || word == "on") return true;
  if (word == "false" || word == "no" || word == "off") return false;
  return {};
}

/// A quoted number counts where a number is wanted.
Value unquoted(Value const& value) {
  return value.kind() == Kind::text ? parse_number(value.text()) : value;
}

Value as_number(Value const& given) {
  auto const value = unquoted(given);
  if (!is_number(value)) return {};
  return std::isfinite(value.number()) ? Value(value.number()) : Value();
}

Value as_integer(Value const& given) {
  auto value = unquoted(given);
  if (value.kind() == Kind::integer) return value;
  if (value.kind() != Kind::number) return {};
  double const number = value.number();
  if (number != std::floor(number) || std::abs(number) > 0x1p53) return {};
  return static_cast<std::int64_t>(number);
}

Value as_text(Value const& value) { return value.kind() == Kind::text ? value : Value(); }

Value as_bytes(Value const& value) {
  if (value.kind() == Kind::text && unquoted(value).is_null()) {
    auto const bytes = parse_bytes(value.text());
    return bytes ? Value(*bytes) : Value();
  }
  auto const bytes = as_integer(value);
  return !bytes.is_null() && bytes.integer() >= 0 ? bytes : Value();
}

Value as_duration(Value const& value) {
  if (value.kind() == Kind::text && unquoted(value).is_null()) {
    auto const seconds = parse_duration(value.text());
    return seconds ? Value(*seconds) : Value();
  }
  auto const seconds = as_number(value);
  return !seconds.is_null() && seconds.number() >= 0 ? seconds : Value();
}

struct Reader {
  Value (*convert)(Value const&);
  char const* wanted;
  bool list = false;
};

Reader reader_for(OptionType type) {
  switch (type) {
    case OptionType::boolean: return {as_boolean, "true or false"};
    case OptionType::integer: return {as_integer, "a whole number"};
    case OptionType::number: return {as_number, "a number"};
    case OptionType::bytes: return {as_bytes, "a size such as 512MiB or 6 GB"};
    case OptionType::duration: return {as_duration, "a time such as 90s or 3h50m"};
    case OptionType::integers: return {as_integer, "a whole number", true};
    case OptionType::numbers: return {as_number, "a number", true};
    case OptionType::texts: return {as_text, "a text", true};
    default: return {as_text, "a text"};
  }
}

Value check_item(Option const& option, Value const& given, std::string const& path) {
  auto const reader = reader_for(option.type);
  auto value = reader.convert(given);
  if (value.kind() == Kind::text) value = spelled_as(value.text(), option.choices);
  auto const refuse = [&](std::string const& wanted, std::string const& advice = "") {
    throw InputError(given.position(), fmt::format("{} must be {}, not {}.{}", path, wanted,
                                                   describe(given), advice));
  };
  if (value.is_null()) {
    if (!option.choices.empty()) refuse(listing(option.choices));
    bool const needs_quotes = reader.convert == as_text && !as_number(given).is_null();
    refuse(reader.wanted, needs_quotes ? " Put it in quotes." : "");
  }
  if (value.kind() == Kind::text && !option.choices.empty() &&
      std::count(option.choices.begin(), option.choices.end(), value.text()) == 0) {
    refuse(listing(option.choices), did_you_mean(value.text(), option.choices));
  }
  if (is_number(value)) {
    if (option.min && value.number() < *option.min) refuse(fmt::format("at least {}", *option.min));
    if (option.max && value.number() > *option.max) refuse(fmt::format("at most {}", *option.max));
  }
  return value.at(given.position(), given.key_position());
}

Value check(Option const& option, Value const& given, std::string const& path) {
  if (option.type == OptionType::any) return given;
  if (!reader_for(option.type).list) return check_item(option, given, path);
  auto items = items_of(given);
  for (auto& item : items) item = check_item(option, item, path);
  return Value::list(std::move(items)).at(given.position(), given.key_position());
}

/// A bare value was most likely meant for the first key, as in `recompute: full`.
[[noreturn]] void refuse_bare_value(Options const& options, Value const& given,
                                    std::string_view where) {
  std::string advice;
  if (given == true) {
    advice = " Write {} for the defaults.";
  } else if (!options.empty() && !where.empty() && options.front().type != OptionType::any &&
             !reader_for(options.front().type).convert(given).is_null()) {
    advice = fmt::format(" Did you mean {{{}: {}}}?", options.front().name, describe(given));
  }
  throw InputError(given.position(),
                   fmt::format("{} must be a map of keys and values, not {}.{}",
                               where.empty() ? "the file" : where, describe(given), advice));
}

void refuse_unknown_keys(Options const& options, Value const& given, std::string_view where,
                         KeyAdvice const& advise) {
  std::vector<std::string> known;
  for (auto const& option : options) known.push_back(option.name);
  for (auto const& [key, value] : given.entries()) {
    if (std::count(known.begin(), known.end(), key) > 0) continue;
    auto advice = known.empty() ? " It takes no options." : suggest(key, known);
    if (key.find(':') != std::string::npos) advice = " Put a space after the colon.";
    if (auto const better = advise ? advise(key) : ""; !better.empty()) advice = " " + better;
    throw UnknownKey(value.key_position(), fmt::format("unknown key {}{}{}.{}", describe(key),
                                                       where.empty() ? "" : " in ", where, advice));
  }
}

}  // namespace

Value resolve(Options const& options, Value const& given, std::string_view where) {
  return resolve(options, given, where, nullptr);
}

Value resolve(Options const& options, Value const& given, std::string_view where,
              KeyAdvice const& advice) {
  if (!given.is_null() && given.kind() != Kind::map) refuse_bare_value(options, given, where);
  refuse_unknown_keys(options, given, where, advice);
  Value::Map resolved;
  for (auto const& option : options) {
    auto const path = where.empty() ? option.name : fmt::format("{}.{}", where, option.name);
    auto value = given[option.name];
    if (value.is_null() && option.required) {
      throw InputError(
          given.key_position(),
          fmt::format("{} is required.{}{}", path, option.help.empty() ? "" : " ", option.help));
    }
    if (value.is_null()) value = option.fallback.at(given.key_position());
    if (!value.is_null()) resolved.emplace_back(option.name, check(option, value, path));
  }
  return Value::map(std::move(resolved)).at(given.position(), given.key_position());
}

bool matches(std::string_view pattern, std::string_view name) {
  // Only the latest star ever needs to take more, which keeps this from being exponential.
  auto star = std::string_view::npos;
  std::size_t resume = 0;
  std::size_t p = 0;
  for (std::size_t n = 0; n < name.size();) {
    if (p < pattern.size() && pattern[p] == '*') {
      star = p++;
      resume = n;
    } else if (p < pattern.size() && pattern[p] == name[n]) {
      ++p;
      ++n;
    } else if (star != std::string_view::npos) {
      p = star + 1;
      n = ++resume;
    } else {
      return false;
    }
  }
  return pattern.find_first_not_of('*', p) == std::string_view::npos;
}

}  // namespace keel
