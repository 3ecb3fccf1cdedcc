#pragma once

#include <random>
#include <string>
#include <string_view>

namespace keel::test {

/// `text` after one to three slips: a run deleted or repeated, or a character changed or added.
inline std::string mutated(std::string text, std::mt19937& random) {
  constexpr std::string_view characters = " \n\t:,-[]{}&*<'\"#.019_eaxyz/=\xff";
  for (auto slips = random() % 3 + 1; slips > 0 && !text.empty(); --slips) {
    auto const at = random() % text.size();
    auto const length = random() % 12 + 1;
    auto const character = characters[random() % characters.size()];
    switch (random() % 4) {
      case 0: text.erase(at, length); break;
      case 1: text.insert(random() % text.size(), text.substr(at, length)); break;
      case 2: text[at] = character; break;
      default: text.insert(at, 1, character);
    }
  }
  return text;
}

}  // namespace keel::test
