#include "device/device.hpp"

#include <fmt/core.h>

#include <cstdlib>
#include <stdexcept>
#include <string_view>

namespace keel {

ArenaRange ArenaRange::part(std::int64_t first, std::int64_t length) const {
  if (first < 0 || length < 0 || length > bytes - first) {
    throw std::out_of_range(
        fmt::format("{} bytes from {} on do not lie within a region of {}", length, first, bytes));
  }
  return {space, offset + first, length};
}

bool strict_by_default() {
  char const* const value = std::getenv("KEEL_STRICT");
  return value != nullptr && *value != '\0' && std::string_view(value) != "0";
}

}  // namespace keel
