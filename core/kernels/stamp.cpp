#include "kernels/stamp.hpp"

#include <Kokkos_Macros.hpp>

namespace keel {

Stamp core_stamp() { return KEEL_STAMP; }

}  // namespace keel
