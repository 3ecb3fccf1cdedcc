#pragma once

#include <keel/value.hpp>
#include <string_view>

namespace keel {

/// An integer for "12", "10_000" or "0x1f", a number for "0.5" or "1e-4", and null for the rest.
Value parse_number(std::string_view text);

}  // namespace keel
