#include "run/messages.hpp"

#include <cstdio>

namespace keel {

void inform(World const& world, std::string const& message) {
  if (world.rank() == 0) std::fputs((message + "\n").c_str(), stderr);
}

void warn(World const& world, std::string const& message) { inform(world, "warning: " + message); }

}  // namespace keel
