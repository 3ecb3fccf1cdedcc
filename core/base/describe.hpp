#pragma once

#include <keel/value.hpp>
#include <string>

namespace keel {

/// A value as a message shows it, kept short: 12, 'adamw', a list, nothing.
std::string describe(Value const& value);

}  // namespace keel
