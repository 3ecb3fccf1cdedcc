#pragma once

#include <keel/value.hpp>
#include <string>
#include <vector>

// What Jinja's operators, filters and tests do to values.
namespace keel::jinja {

Value const& undefined();
bool is_undefined(Value const& value);
bool is_truthy(Value const& value);
std::string to_text(Value const& value);

/// Refuses text that has grown beyond any real conversation.
void check_length(std::size_t bytes);

Value apply_operator(std::string const& symbol, Value const& left, Value const& right);
Value item_of(Value const& container, Value const& key);
Value slice_of(Value const& list, Value const& begin, Value const& end, Value const& step);
/// A filter, or a method of a string or map.
Value apply_filter(std::string const& name, Value const& subject, Value::List const& arguments);
bool apply_test(std::string const& name, Value const& subject);

}  // namespace keel::jinja
