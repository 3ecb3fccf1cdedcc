#pragma once

#include <string>
#include <string_view>

namespace keel {

/// The first number between two dots in a name, with the dots, as ".12." in "layers.12.mlp".
inline std::string_view first_layer_number(std::string_view name) {
  for (auto dot = name.find('.'); dot != name.npos; dot = name.find('.', dot + 1)) {
    auto const end = name.find_first_not_of("0123456789", dot + 1);
    if (end != name.npos && end > dot + 1 && name[end] == '.')
      return name.substr(dot, end - dot + 1);
  }
  return {};
}

/// The name with `mark` in the place of each such number and its dots.
inline std::string with_layers_as(std::string_view mark, std::string_view name) {
  std::string marked;
  for (auto number = first_layer_number(name); !number.empty(); number = first_layer_number(name)) {
    marked.append(name.data(), number.data()).append(mark);
    name.remove_prefix(number.data() - name.data() + number.size());
  }
  return marked.append(name);
}

}  // namespace keel
