#pragma once

#include <functional>
#include <keel/value.hpp>
#include <optional>
#include <string>
#include <vector>

namespace keel {

/// What the names in an expression mean.
struct Names {
  std::function<std::optional<Value>(std::string const&)> find;
  std::function<std::vector<std::string>()> known;  // for suggestions
};

/// Works out a text as an expression, and lists and maps item by item. Other values stay.
/// The language is a small part of Python's:
///   1  2.5e-3  'text'  true  false  null  [a, b]  name  map.key (null if absent)
///   + - * / // % **   == != < <= > >=   in   not in   not and or   A if CONDITION else B
///   sqrt log exp floor ceil abs min max
/// `/` gives an integer where integers divide evenly. `a or b` is `a` unless that is false, null,
/// 0 or empty. An unknown name is an InputError, except in a branch that is not taken.
Value evaluate(Value const& expression, Names const& names);

/// With the entries of a map as the names.
Value evaluate(Value const& expression, Value const& names);

/// False for false, null, 0 and whatever is empty.
bool is_true(Value const& value);

}  // namespace keel
