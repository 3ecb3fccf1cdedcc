#pragma once

#include "comm/communicator.hpp"

namespace keel::test {

/// A device and a communicator of any back end, on which to try collectives.
struct Rig {
  /// The device arena: the operands' memory, then each axis's staging.
  static constexpr std::int64_t operand_bytes = 1 << 20;
  static constexpr std::int64_t staging_bytes = 4096;  // small, so that sums take many rounds
  static DeviceOptions device_options(std::vector<int> const& degrees);
  static CommunicatorOptions communicator_options(std::vector<int> const& degrees, int rank);

  Device& device;
  Communicator& communicator;
  int rank = 0;
  std::vector<int> degrees;
  /// Whether sums go in rank order. Otherwise the test's numbers sum exactly.
  bool ordered_sums = true;
};

/// Runs every kind of collective on every axis: in place or not, with even, uneven and zero counts,
/// and among some of the members. All ranks must call it.
void check_collectives(Rig const& rig);

}  // namespace keel::test
