#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "plan/mesh.hpp"
#include "plan/program.hpp"

namespace keel {

/// A checksum of a program's buffers and instructions, but not of where in a tensor they work. Of
/// the update, in which every rank has other parameters, it has the traffic and the peak of memory.
std::uint64_t fingerprint(Program const& program);

/// For each rank, the lowest one with the same fingerprint. A job of many ranks then takes only a
/// few plans to report on and to verify.
std::vector<int> representatives_of(std::vector<std::uint64_t> const& fingerprints);

/// The same for one process that plans alone. In a large mesh it bisects each axis, and takes the
/// ranks between two that are alike to be so too.
std::vector<int> find_representatives(Mesh const& mesh,
                                      std::function<std::uint64_t(int rank)> const& fingerprint_of);

/// The ranks that stand for themselves, rising.
std::vector<int> those_that_represent(std::vector<int> const& representatives);

}  // namespace keel
