#pragma once

#include <keel/stamp.hpp>

namespace keel {

/// The stamp of Keel's own kernels, which plugins must match.
Stamp core_stamp();

}  // namespace keel
