#pragma once

#include <cstddef>
#include <keel/value.hpp>
#include <optional>
#include <string>
#include <string_view>

// A node's optional operands follow the others, and its attr `operands` lists their names in order.
// `inputs` below is how many inputs the forward node has in all.
namespace keel {

inline Value::List optional_operands(Value const& attrs) {
  return attrs["operands"].is_null() ? Value::List{} : attrs["operands"].items();
}

/// How many inputs come before the optional ones.
inline std::size_t required_operands(Value const& attrs, std::size_t inputs) {
  return inputs - optional_operands(attrs).size();
}

/// Which input has this name, if the node has it.
inline std::optional<std::size_t> find_operand(Value const& attrs, std::size_t inputs,
                                               std::string_view name) {
  auto const names = optional_operands(attrs);
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (names[i].text() == name) return inputs - names.size() + i;
  }
  return std::nullopt;
}

/// The attrs of a node that has gained a last input of this name.
inline Value with_operand(Value const& attrs, std::string const& name) {
  auto names = optional_operands(attrs);
  names.emplace_back(name);
  return attrs.with("operands", Value::list(names));
}

}  // namespace keel
