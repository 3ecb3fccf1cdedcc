#pragma once

#include <optional>

#include "data/jinja/object.hpp"

// Python's methods of a string.
namespace keel::jinja {

bool is_string_method(std::string_view name);
Object call_string_method(Text const& text, std::string const& name, Arguments const& arguments);

bool is_python_space(char32_t character);
std::size_t count_characters(std::string_view text);
/// The byte offset of `needle` from `from` on, or npos, in linear time.
std::size_t find_text(std::string_view text, std::string_view needle, std::size_t from = 0);

}  // namespace keel::jinja
