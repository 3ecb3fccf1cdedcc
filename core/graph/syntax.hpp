#pragma once

#include <keel/value.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace keel {

/// A parsed expression.
struct Syntax {
  enum class Kind {
    literal,
    name,
    list,
    call,    // of the function or operator `word`
    choice,  // operands: the value if true, the condition, the value if false
    each,    // operands: an item, the list that the name `word` runs over, and a condition
  };
  Kind kind = Kind::literal;
  std::string word = {};
  std::vector<Syntax> operands = {};
  Value literal = {};
};

/// Throws an InputError at the position of `text`.
Syntax parse_expression(Value const& text);

/// Whether `text` is one name: letters, digits, `_` and `.`, not starting with a digit or a dot.
bool is_name(std::string_view text);

/// Every name-like run of characters in the texts of `value`, keys aside.
std::vector<std::string> names_in(Value const& value);

}  // namespace keel
