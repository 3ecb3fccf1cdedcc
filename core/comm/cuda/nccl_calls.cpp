#include "comm/cuda/nccl_calls.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <functional>
#include <stdexcept>

#include "device/cuda/handles.hpp"

namespace keel::cuda {
namespace {

using Kind = Collective::Kind;

ncclDataType_t nccl_type(DType dtype) {
  switch (dtype) {
    case DType::f32: return ncclFloat32;
    case DType::bf16: return ncclBfloat16;
    case DType::f16: return ncclFloat16;
    case DType::i32: return ncclInt32;
    case DType::f64: return ncclFloat64;
  }
  throw std::logic_error("a dtype that NCCL does not know");
}

bool is_even(std::vector<std::int64_t> const& counts) {
  return std::adjacent_find(counts.begin(), counts.end(), std::not_equal_to<>()) == counts.end();
}

/// NCCL gathers and scatters equal shares only, so unequal ones become one rooted call each.
template <class Rooted>
void for_each_root(NcclCall const& call, Rooted const& rooted) {
  grouped([&] {
    for (int root = 0; root < call.group.size(); ++root) {
      if (call.collective.counts[root] > 0) check(rooted(root, call.collective.counts[root]));
    }
  });
}

void all_gather(NcclCall const& call, ncclDataType_t type) {
  auto const& counts = call.collective.counts;
  if (is_even(counts)) {
    if (counts[0] > 0)
      check(ncclAllGather(call.from, call.to, counts[0], type, call.comm, call.stream));
    return;
  }
  for_each_root(call, [&](int root, std::int64_t count) {
    std::byte* const place = call.to + call.group.share(root).offset;
    return ncclBroadcast(root == call.group.self() ? call.from : place, place, count, type, root,
                         call.comm, call.stream);
  });
}

void reduce_scatter(NcclCall const& call, ncclDataType_t type) {
  auto const& counts = call.collective.counts;
  if (is_even(counts)) {
    if (counts[0] > 0)
      check(
          ncclReduceScatter(call.from, call.to, counts[0], type, ncclSum, call.comm, call.stream));
    return;
  }
  for_each_root(call, [&](int root, std::int64_t count) {
    std::byte* const place = call.from + call.group.share(root).offset;
    return ncclReduce(place, root == call.group.self() ? call.to : place, count, type, ncclSum,
                      root, call.comm, call.stream);
  });
}

void all_to_all(NcclCall const& call, ncclDataType_t type) {
  int const self = call.group.self();
  enqueue_copy(call.to + call.group.received(self).offset,
               call.from + call.group.share(self).offset, call.group.share(self).bytes,
               call.stream);
  grouped([&] {
    for (int peer = 0; peer < call.group.size(); ++peer) {
      if (peer == self) continue;
      if (auto const count = call.collective.counts[peer]; count > 0) {
        check(ncclSend(call.from + call.group.share(peer).offset, count, type, peer, call.comm,
                       call.stream));
      }
      if (auto const count = call.collective.receive_counts[peer]; count > 0) {
        check(ncclRecv(call.to + call.group.received(peer).offset, count, type, peer, call.comm,
                       call.stream));
      }
    }
  });
}

}  // namespace

void check(ncclResult_t result) {
  if (result == ncclSuccess) return;
  throw std::runtime_error(
      fmt::format("NCCL failed: {}. {}", ncclGetErrorString(result), ncclGetLastError(nullptr)));
}

void enqueue(NcclCall const& call) {
  if (call.comm == nullptr)
    return enqueue_copy(call.to, call.from, call.group.share(0).bytes, call.stream);
  ncclDataType_t const type = nccl_type(call.collective.dtype);
  auto const count = call.collective.counts[0];
  switch (call.collective.kind) {
    case Kind::all_gather: return all_gather(call, type);
    case Kind::reduce_scatter: return reduce_scatter(call, type);
    case Kind::all_to_all: return all_to_all(call, type);
    case Kind::all_reduce:
      if (count > 0)
        check(ncclAllReduce(call.from, call.to, count, type, ncclSum, call.comm, call.stream));
      return;
    case Kind::send:
      if (count > 0)
        check(ncclSend(call.from, count, type, call.group.coordinate(0), call.comm, call.stream));
      return;
    case Kind::receive:
      if (count > 0)
        check(ncclRecv(call.to, count, type, call.group.coordinate(0), call.comm, call.stream));
      return;
  }
}

}  // namespace keel::cuda
