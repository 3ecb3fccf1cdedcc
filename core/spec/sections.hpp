#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>

#include "base/resolve.hpp"
#include "base/suggest.hpp"
#include "base/values.hpp"
#include "spec/keys.hpp"
#include "spec/misplaced.hpp"

// What the readers of a spec's sections share.
namespace keel::sections {

using Kind = Value::Kind;

template <class T>
std::optional<T> if_set(Value const& value, T (Value::*get)() const) {
  return value.is_null() ? std::nullopt : std::optional<T>((value.*get)());
}

inline std::optional<std::int64_t> maybe_integer(Value const& value) {
  return if_set(value, &Value::integer);
}
inline std::optional<double> maybe_number(Value const& value) {
  return if_set(value, &Value::number);
}

/// The entry, or a null that stands where its map does, for messages about what is missing.
inline Value section(Value const& map, std::string_view key) {
  return map[key].is_null() ? Value().at(map.key_position()) : map[key];
}

/// Checks a key that may have one of several types, once its type is known.
inline Value resolve_as(Option const& option, Value const& value, std::string_view where) {
  return resolve({option}, Value::map({{option.name, value}}), where)[option.name];
}

inline Value resolve_section(Options const& options, Value const& given, std::string const& where) {
  return resolve(options, given, where, advise_section);
}

inline void refuse_zero(Value const& value, char const* key, char const* advice) {
  if (value == 0)
    throw InputError(value.position(), fmt::format("{} must be above 0.{}", key, advice));
}

inline Space space_named(Value const& name) {
  if (name == "none") return Space::device;
  return name == "host" ? Space::host : Space::disk;
}

inline bool is_map(Value const& value) { return value.kind() == Kind::map; }

/// Null will do too.
inline void require_map(Value const& value, char const* key, char const* example) {
  if (value.is_null() || is_map(value)) return;
  throw InputError(value.position(), fmt::format("{} must be a map such as {}, not {}.", key,
                                                 example, describe(value)));
}

inline Value with_default(Value const& map, std::string const& key,
                          std::filesystem::path const& fallback) {
  return map[key].is_null() ? map.with(key, Value(fallback.string()).at(map.key_position())) : map;
}

// Plugins

inline Value only(Options const& options, Value const& map) {
  auto entries = map.entries();
  std::erase_if(entries, [&](auto const& entry) { return !declares(options, entry.first); });
  return Value::map(std::move(entries)).at(map.position(), map.key_position());
}

template <class Def>
Def const& find_plugin(std::map<std::string, Def> const& defs, Value const& name,
                       char const* kind) {
  auto const found = defs.find(spelled_as(name.text(), keys_of(defs)));
  if (found != defs.end()) return found->second;
  auto advice = did_you_mean(name.text(), keys_of(defs));
  if (advice.empty()) {
    advice = suggest(name.text(), keys_of(defs));
    if (!std::is_same_v<Def, ScheduleShape>)
      advice += " For your own, list its file under `plugins`.";
  }
  throw UnknownKey(name.position(), fmt::format("unknown {} {}.{}", kind, describe(name), advice));
}

/// The names of those that have an option `key`.
template <class Def>
std::vector<std::string> owners_of(std::string const& key, std::map<std::string, Def> const& defs) {
  auto names = keys_of(defs);
  std::erase_if(names, [&](auto const& name) { return !declares(defs.at(name).options, key); });
  return names;
}

/// The same section before each override of a name.
using History = std::vector<Value>;

inline History history_of(History const& parents, std::string_view key) {
  History sections;
  for (auto const& parent : parents) {
    if (parent.kind() == Kind::map && parent[key].kind() == Kind::map)
      sections.push_back(parent[key]);
  }
  return sections;
}

/// Resolves a section in which `name` picks one of `defs`, whose options stand beside `core`.
template <class Def>
std::pair<Chosen<Def>, Value> resolve_named(Value given, History const& history,
                                            Options const& core,
                                            std::map<std::string, Def> const& defs,
                                            char const* kind, std::string const& where) {
  auto const name_key = Options{core.front()};
  auto const typed =
      resolve(name_key, given.kind() == Kind::map ? only(name_key, given) : given, where)["name"];
  auto const& def = find_plugin(defs, typed, kind);
  auto const name =
      Value(spelled_as(typed.text(), keys_of(defs))).at(typed.position(), typed.key_position());
  auto const known = joined(core, def.options);
  auto entries = given.entries();
  for (auto const& before : history) {
    auto const& old_name = before["name"].is_null() ? core.front().fallback : before["name"];
    auto const old = old_name.kind() == Kind::text
                         ? defs.find(spelled_as(old_name.text(), keys_of(defs)))
                         : defs.end();
    std::erase_if(entries, [&](auto const& entry) {
      bool const given_before = before[entry.first].position().file == entry.second.position().file;
      return given_before && !declares(known, entry.first) &&
             (old == defs.end() || declares(old->second.options, entry.first));
    });
  }
  given = Value::map(std::move(entries)).at(given.position(), given.key_position());
  auto const advise = [&](std::string const& key) {
    auto const owners = owners_of(key, defs);
    if (owners.empty()) return advise_section(key);
    return fmt::format("It is an option of {}, but {}.name is {}.", listing(owners, "and"), where,
                       name.text());
  };
  auto const resolved = resolve(known, given, where, advise).with("name", name);
  return {{&def, only(def.options, resolved)}, resolved};
}

/// The option `where` of an objective, as a list with its defaults.
Value read_rewards(Value const& given, std::string const& where, Catalog const& catalog);

// Each fills in its part of a Spec and returns its part of Spec::resolved.
Value read_data(Value const& given, DataSpec& data);
Value read_optimizer(Value const& given, History const& history, Catalog const& catalog,
                     OptimizerSpec& optimizer);

}  // namespace keel::sections
