#pragma once

#include "comm/communicator.hpp"

namespace keel::cuda {

/// Each axis is a CUDA stream, ordered with the compute stream by events. Sums are NCCL's own: in
/// the stored dtype, and in an order that is fixed for one mesh, machine and NCCL version.
std::unique_ptr<Communicator> make_nccl_communicator(World const& world, Device& device,
                                                     CommunicatorOptions const& options);

}  // namespace keel::cuda
