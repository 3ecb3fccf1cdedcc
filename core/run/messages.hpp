#pragma once

#include <string>

#include "comm/world.hpp"

namespace keel {

/// One line on standard error, from rank 0 alone. A closed stream is no reason to end a run.
void inform(World const& world, std::string const& message);
void warn(World const& world, std::string const& message);

}  // namespace keel
