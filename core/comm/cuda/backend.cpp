#include "comm/cuda/nccl_communicator.hpp"

namespace keel {

std::unique_ptr<Communicator> make_communicator(World const& world, Device& device,
                                                CommunicatorOptions const& options) {
  return cuda::make_nccl_communicator(world, device, options);
}

}  // namespace keel
