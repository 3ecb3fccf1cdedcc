#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <string>

namespace keel::layout {

/// "1, 2, 3 or 6".
inline std::string divisors_of(std::int64_t number) {
  std::string text = "1";
  for (std::int64_t divisor = 2; divisor <= number; ++divisor) {
    if (number % divisor == 0)
      text += fmt::format("{}{}", divisor == number ? " or " : ", ", divisor);
  }
  return text;
}

}  // namespace keel::layout
