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
///   list[0]  [ITEM for NAME in LIST if CONDITION]
///   sqrt log exp floor ceil abs min max range sum
/// `/` gives an integer where integers divide evenly. `a or b` is `a` unless that is false, null,
/// 0 or empty. An unknown name is an InputError, except in a branch that is not taken.
Value evaluate(Value const& expression, Names const& names);

/// With the entries of a map as the names.
Value evaluate(Value const& expression, Value const& names);

/// For a setting that may be a word. Where the result would be a name that `names` lacks, as in
/// `gelu` or `gelu if exact else gelu_tanh`, it is that name as a text.
Value evaluate_setting(Value const& expression, Names const& names);

/// For a setting that names a node. Only conditions are worked out: `a if tied else b` is the text
/// "a" or "b" even if there is a value of that name.
Value evaluate_reference(Value const& expression, Names const& names);

/// False for false, null, 0 and whatever is empty.
bool is_true(Value const& value);

}  // namespace keel
