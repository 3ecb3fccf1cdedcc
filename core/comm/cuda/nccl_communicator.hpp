#pragma once

#include "comm/communicator.hpp"
#include "comm/cuda/nccl_teams.hpp"

namespace keel::cuda {

/// What another thread does about trouble that the main one, blocked in a library, does not report.
struct LastResort {
  double grace_seconds = 10;
  std::function<void(std::string const&)> give_up = exit_with_report;
};

/// Each axis is a CUDA stream, ordered with the compute stream by events. Sums are NCCL's own: in
/// the stored dtype, and in an order that is fixed for one mesh, machine and NCCL version.
std::unique_ptr<Communicator> make_nccl_communicator(World const& world, Device& device,
                                                     CommunicatorOptions const& options,
                                                     LastResort const& last_resort = {});

}  // namespace keel::cuda
