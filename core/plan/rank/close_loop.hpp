#pragma once

#include "plan/plan.hpp"

namespace keel {

/// Pairs the buffers and asynchronous work that are alive where the plan's loop begins with those
/// of `stride` micro-batches later, where it ends. False if they do not pair up.
bool close_loop(Plan& plan);

}  // namespace keel
