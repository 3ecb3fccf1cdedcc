#pragma once

#include "plan/plan.hpp"

namespace keel {

/// Gives every buffer an offset, so that two that are alive together never overlap, and sizes the
/// arenas.
Plan allocate(Plan plan);

/// The most that is alive at once: no device arena can be smaller.
std::int64_t live_device_bytes(Plan const& plan);

}  // namespace keel
