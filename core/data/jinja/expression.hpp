#pragma once

#include <functional>

#include "data/jinja/lexer.hpp"
#include "data/jinja/scope.hpp"

namespace keel::jinja {

using Expression = std::function<Object(Scope&)>;
using FilterChain = std::function<Object(Scope&, Object)>;

Expression parse_expression(Lexemes& lexemes);
/// Commas make a tuple without parentheses. After `for` and `if`, an `if` is not part of it.
Expression parse_tuple(Lexemes& lexemes, bool conditional);
/// `name(arguments) | name ...`
FilterChain parse_filters(Lexemes& lexemes);

}  // namespace keel::jinja
