#pragma once

#include <filesystem>
#include <keel/value.hpp>
#include <string>
#include <string_view>

namespace keel {

/// JSON of at most 64 levels. Positions have lines but no columns. Looking a key up takes time in
/// proportion to its map, so this suits settings and not vocabularies.
Value parse_json(std::string_view text, std::string const& name);

/// Refuses files above 64 MiB.
Value read_json(std::filesystem::path const& file);

/// Null if there is no such file.
inline Value read_json_if_any(std::filesystem::path const& file) {
  return std::filesystem::exists(file) ? read_json(file) : Value();
}

/// Indented JSON, without a final newline. `to_string(value)` gives one line.
std::string pretty_json(Value const& value);

/// With U+FFFD for what is not UTF-8, which a path or a model's text may hold and JSON may not.
std::string as_utf8(std::string const& text);

/// A number in JSON that reads back as the same bits; null if it is not finite.
std::string json_number(double value);

}  // namespace keel
