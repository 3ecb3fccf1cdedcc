#pragma once

#include <vector>

#include "plan/report/summary.hpp"

namespace keel {

/// GPU memory that libraries take outside the arena. These are assumed, not measured.
std::vector<NamedBytes> library_allowances(Job const& job);

}  // namespace keel
