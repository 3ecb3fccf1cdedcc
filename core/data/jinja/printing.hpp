#pragma once

#include <optional>

#include "data/jinja/object.hpp"

// Values as Python writes them.
namespace keel::jinja {

/// Python's `str`.
Text to_text(Object const& object);

struct JsonStyle {
  bool only_ascii = false;
  std::optional<std::string> indent = {};
  std::string after_item = ", ";
  std::string after_key = ": ";
  bool sorted = false;
};
Text to_json(Object const& object, JsonStyle const& style);

/// With &, <, > and quotes as HTML's entities, unless it is markup already.
Object escaped(Object const& object);

/// Python's `pattern % values`, and `pattern.format(...)`.
Text percent_format(Text const& pattern, Object const& values);
Text brace_format(Text const& pattern, Arguments const& arguments);

}  // namespace keel::jinja
