#pragma once

#include "plan/plan.hpp"

namespace keel {

/// Gives every buffer an offset, so that two that are alive together never overlap, and sizes the
/// arenas.
Plan allocate(Plan plan);

}  // namespace keel
