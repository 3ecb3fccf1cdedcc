#pragma once

#include <nccl.h>

#include "comm/group.hpp"

namespace keel::cuda {

void check(ncclResult_t result);

/// Joins the NCCL calls made by `calls` into one operation, which is enqueued on return.
template <class Calls>
void grouped(Calls const& calls) {
  check(ncclGroupStart());
  try {
    calls();
  } catch (...) {
    ncclGroupEnd();
    throw;
  }
  check(ncclGroupEnd());
}

/// A collective with all that NCCL needs to know.
struct NcclCall {
  Collective const& collective;
  Group const& group;
  /// That of the members, or of the whole axis for a send or receive. Null for a lone member.
  ncclComm_t comm;
  cudaStream_t stream;
  std::byte* from;
  std::byte* to;
};

void enqueue(NcclCall const& call);

}  // namespace keel::cuda
