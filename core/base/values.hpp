#pragma once

#include <keel/value.hpp>
#include <set>
#include <string>

// What the core asks of a Value, beyond the public API.

namespace keel {

/// A value as a message shows it, kept short: 12, 'adamw', a list, nothing.
std::string describe(Value const& value);

/// A text without quotes, and anything else as JSON.
std::string unquoted_text(Value const& value);

/// Whole or not.
bool is_number(Value const& value);

/// Unlike `map[key]`, this tells a null entry from none.
bool has_key(Value const& map, std::string const& key);

Value without(Value const& map, std::set<std::string> const& keys);

/// A list's items, a single value as a list of one, or nothing for null.
Value::List items_of(Value const& setting);

/// `patterns` is a text, a list of them, or null.
bool matches_any(Value const& patterns, std::string const& name);

}  // namespace keel
