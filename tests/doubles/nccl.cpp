// NCCL on host memory and MPI. It refuses what NCCL forbids or would silently get wrong.

#include <mpi.h>
#include <nccl.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "comm/cpu/sum.hpp"
#include "doubles.hpp"

namespace {

struct Team {
  int rank = 0;
  int tag = 0;  // for collectives; the next is for sends, and the one after that for joining
  std::vector<int> world_ranks;
  std::set<std::pair<bool, long>> connected;  // whether for sending, and the peer
  bool aborted = false;
  bool broken = false;
  std::thread::id owner = std::this_thread::get_id();

  int size() const { return static_cast<int>(world_ranks.size()); }
};

enum class Kind { all_reduce, reduce_scatter, all_gather, reduce, broadcast, send, receive };

/// Goes before each message, and must be the same on both sides.
struct Header {
  Kind kind;
  ncclDataType_t type;
  std::size_t count;
  long root;

  bool operator==(Header const&) const = default;
};

std::string last_error;

ncclResult_t refuse(char const* why) {
  last_error = why;
  return ncclInvalidUsage;
}

keel::DType dtype_of(ncclDataType_t type) {
  switch (type) {
    case ncclFloat16: return keel::DType::f16;
    case ncclBfloat16: return keel::DType::bf16;
    case ncclFloat64: return keel::DType::f64;
    case ncclInt32: return keel::DType::i32;
    default: return keel::DType::f32;
  }
}

/// In a collective every rank sends all its input to all, and works the result out for itself.
struct Operation {
  std::shared_ptr<Team> team;
  Header header;  // for a send or receive, `root` is the peer
  std::byte const* from;
  std::byte* to;
  std::string outgoing = {};
  std::vector<std::string> incoming = {};
  std::vector<MPI_Request> sends = {};
  bool started = false;
  bool finished = false;

  std::size_t unit() const {
    return header.count * (header.type == ncclInt8 ? 1 : size_of(dtype_of(header.type)));
  }
  bool is_root() const { return header.root == team->rank; }
  bool to_a_peer() const { return header.kind == Kind::send || header.kind == Kind::receive; }

  std::size_t read_bytes() const {
    if (header.kind == Kind::receive || (header.kind == Kind::broadcast && !is_root())) return 0;
    return unit() * (header.kind == Kind::reduce_scatter ? team->size() : 1);
  }

  std::size_t written_bytes() const {
    if (header.kind == Kind::send || (header.kind == Kind::reduce && !is_root())) return 0;
    return unit() * (header.kind == Kind::all_gather ? team->size() : 1);
  }

  char const* fault() const {
    auto const read = read_bytes();
    auto const written = written_bytes();
    if (header.root < 0 || header.root >= team->size()) return "no such rank";
    if ((read > 0 && !keel::doubles::is_device_memory(from, read)) ||
        (written > 0 && !keel::doubles::is_device_memory(to, written))) {
      return "a buffer is not in device memory";
    }
    if (read == 0 || written == 0 || from + read <= to || to + written <= from) return nullptr;
    auto const own = unit() * team->rank;
    bool const in_place = from + (header.kind == Kind::reduce_scatter ? own : 0) ==
                          to + (header.kind == Kind::all_gather ? own : 0);
    return in_place ? nullptr : "buffers overlap, but not as an in-place call needs";
  }

  Header on_the_wire() const {
    return to_a_peer() ? Header{Kind::send, header.type, header.count, 0} : header;
  }
  bool involves(int rank) const { return !to_a_peer() || rank == header.root; }
  int tag() const { return team->tag + (to_a_peer() ? 1 : 0); }

  void start() {
    Header const wire = on_the_wire();
    outgoing.assign(reinterpret_cast<char const*>(&wire), sizeof wire);
    if (read_bytes() > 0) outgoing.append(reinterpret_cast<char const*>(from), read_bytes());
    incoming.resize(team->size());
    for (int rank = 0; rank < team->size() && header.kind != Kind::receive; ++rank) {
      if (!involves(rank)) continue;
      // Like NCCL's, this send is not over before it has been received.
      MPI_Issend(outgoing.data(), static_cast<int>(outgoing.size()), MPI_BYTE,
                 team->world_ranks[rank], tag(), MPI_COMM_WORLD, &sends.emplace_back());
    }
    started = true;
  }

  bool receive(int rank) {
    int found = 0;
    MPI_Status status;
    MPI_Iprobe(team->world_ranks[rank], tag(), MPI_COMM_WORLD, &found, &status);
    if (found == 0) return false;
    int bytes = 0;
    MPI_Get_count(&status, MPI_BYTE, &bytes);
    incoming[rank].resize(bytes);
    MPI_Recv(incoming[rank].data(), bytes, MPI_BYTE, status.MPI_SOURCE, tag(), MPI_COMM_WORLD,
             MPI_STATUS_IGNORE);
    Header theirs{};
    std::memcpy(&theirs, incoming[rank].data(), sizeof theirs);
    if (theirs != on_the_wire()) {
      refuse("ranks differ in the order, counts, types or roots of their calls");
      team->broken = true;
    }
    return true;
  }

  void write_result() const {
    auto const payload = [&](long rank) {
      return reinterpret_cast<std::byte const*>(incoming[rank].data()) + sizeof(Header);
    };
    if (header.kind == Kind::broadcast || header.kind == Kind::receive) {
      std::memcpy(to, payload(header.root), unit());
      return;
    }
    std::vector<std::byte const*> terms;
    for (int rank = 0; rank < team->size(); ++rank) {
      if (header.kind == Kind::all_gather) std::memcpy(to + rank * unit(), payload(rank), unit());
      terms.push_back(payload(rank) +
                      (header.kind == Kind::reduce_scatter ? team->rank * unit() : 0));
    }
    if (header.kind != Kind::all_gather)
      keel::sum_in_order(dtype_of(header.type), terms, to, static_cast<long>(header.count));
  }

  bool advance() {
    if (finished || team->aborted) return true;
    if (std::this_thread::get_id() != team->owner) return false;  // MPI belongs to that one
    if (!started) start();
    bool arrived = true;
    for (int rank = 0; rank < team->size() && header.kind != Kind::send; ++rank) {
      if (involves(rank) && incoming[rank].empty()) arrived &= receive(rank);
    }
    int sent = 0;
    MPI_Testall(static_cast<int>(sends.size()), sends.data(), &sent, MPI_STATUSES_IGNORE);
    if (!arrived || sent == 0) return false;
    if (written_bytes() > 0 && !team->broken) write_result();
    return finished = true;
  }
};

int group_depth = 0;
std::vector<Operation> group;
cudaStream_t group_stream = nullptr;

/// A group's sends and receives run together, and its collectives in order.
void launch_group() {
  if (group.empty()) return;
  auto const operations = std::make_shared<std::vector<Operation>>(std::move(group));
  group.clear();
  keel::doubles::enqueue(group_stream, [operations] {
    bool finished = true;
    for (Operation& operation : *operations) {
      if (finished || operation.to_a_peer()) finished &= operation.advance();
    }
    return finished;
  });
}

}  // namespace

struct ncclComm {
  std::shared_ptr<Team> team;
};

namespace {

ncclResult_t issue(Header header, void const* from, void* to, ncclComm_t comm,
                   cudaStream_t stream) {
  Operation operation{comm->team, header, static_cast<std::byte const*>(from),
                      static_cast<std::byte*>(to)};
  if (char const* const fault = operation.fault()) return refuse(fault);
  if (!group.empty() && stream != group_stream) return refuse("a group uses two streams");
  if (operation.to_a_peer() &&
      comm->team->connected.emplace(header.kind == Kind::send, header.root).second) {
    ++keel::doubles::nccl().connections;
  }
  group_stream = stream;
  group.push_back(std::move(operation));
  if (group_depth == 0) launch_group();
  return ncclSuccess;
}

}  // namespace

keel::doubles::NcclControls& keel::doubles::nccl() {
  static NcclControls controls;
  return controls;
}

char const* ncclGetErrorString(ncclResult_t result) {
  return result == ncclRemoteError ? "remote process exited" : "invalid usage";
}

char const* ncclGetLastError(ncclComm_t /*comm*/) { return last_error.c_str(); }

ncclResult_t ncclGetVersion(int* version) {
  *version = keel::doubles::nccl().version;
  return ncclSuccess;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  static int made = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &id->creator);
  id->number = made++;
  return ncclSuccess;
}

/// Members tell the id's creator who they are, and it tells them all.
ncclResult_t ncclCommInitRank(ncclComm_t* comm, int ranks, ncclUniqueId id, int rank) {
  if (group_depth > 0) return refuse("a communicator is made inside a group");
  if (keel::doubles::nccl().on_joining) keel::doubles::nccl().on_joining();
  int self = 0;
  int everyone = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &self);
  MPI_Comm_size(MPI_COMM_WORLD, &everyone);
  auto team = std::make_shared<Team>();
  team->rank = rank;
  team->tag = 3 * (id.number * everyone + id.creator);
  auto& table = team->world_ranks;
  table.assign(ranks, -1);
  int const tag = team->tag + 2;
  if (self == id.creator) {
    table.at(rank) = self;
    std::vector<int> joined;
    for (int others = 1; others < ranks; ++others) {
      MPI_Status status;
      int theirs = 0;
      MPI_Recv(&theirs, 1, MPI_INT, MPI_ANY_SOURCE, tag, MPI_COMM_WORLD, &status);
      table.at(theirs) = joined.emplace_back(status.MPI_SOURCE);
    }
    for (int const member : joined)
      MPI_Send(table.data(), ranks, MPI_INT, member, tag, MPI_COMM_WORLD);
  } else {
    MPI_Send(&rank, 1, MPI_INT, id.creator, tag, MPI_COMM_WORLD);
    MPI_Recv(table.data(), ranks, MPI_INT, id.creator, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  }
  if (std::count(table.begin(), table.end(), -1) > 0) return refuse("two members claim one rank");
  *comm = new ncclComm{std::move(team)};
  ++keel::doubles::nccl().communicators;
  return ncclSuccess;
}

ncclResult_t ncclCommCount(ncclComm_t comm, int* count) {
  *count = comm->team->size();
  return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* error) {
  *error = comm->team->broken ? ncclInvalidUsage : ncclSuccess;
  if (keel::doubles::nccl().network_down) *error = ncclRemoteError;
  return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  --keel::doubles::nccl().communicators;
  delete comm;
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  comm->team->aborted = true;
  ++keel::doubles::nccl().aborted;
  return ncclCommDestroy(comm);
}

ncclResult_t ncclGroupStart() {
  ++group_depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  if (group_depth == 0) return refuse("a group ends that never began");
  if (--group_depth == 0) launch_group();
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(void const* from, void* to, std::size_t count, ncclDataType_t type,
                           ncclRedOp_t /*op*/, ncclComm_t comm, cudaStream_t stream) {
  return issue({Kind::all_reduce, type, count, 0}, from, to, comm, stream);
}

ncclResult_t ncclReduceScatter(void const* from, void* to, std::size_t count, ncclDataType_t type,
                               ncclRedOp_t /*op*/, ncclComm_t comm, cudaStream_t stream) {
  return issue({Kind::reduce_scatter, type, count, 0}, from, to, comm, stream);
}

ncclResult_t ncclAllGather(void const* from, void* to, std::size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream) {
  return issue({Kind::all_gather, type, count, 0}, from, to, comm, stream);
}

ncclResult_t ncclReduce(void const* from, void* to, std::size_t count, ncclDataType_t type,
                        ncclRedOp_t /*op*/, int root, ncclComm_t comm, cudaStream_t stream) {
  return issue({Kind::reduce, type, count, root}, from, to, comm, stream);
}

ncclResult_t ncclBroadcast(void const* from, void* to, std::size_t count, ncclDataType_t type,
                           int root, ncclComm_t comm, cudaStream_t stream) {
  return issue({Kind::broadcast, type, count, root}, from, to, comm, stream);
}

ncclResult_t ncclSend(void const* from, std::size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  return issue({Kind::send, type, count, peer}, from, nullptr, comm, stream);
}

ncclResult_t ncclRecv(void* to, std::size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return issue({Kind::receive, type, count, peer}, nullptr, to, comm, stream);
}
