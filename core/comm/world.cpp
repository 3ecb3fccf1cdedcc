#include "comm/world.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <climits>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <keel/error.hpp>
#include <stdexcept>

#include "base/stop_request.hpp"
#include "comm/mpi.hpp"
#include "comm/patience.hpp"

namespace keel {
namespace {

World& whole_world() {
  static World world = World::self();
  return world;
}

/// The memory of one non-blocking call.
struct Pending {
  std::string mine;
  std::string all;
  std::vector<int> counts;
  std::vector<int> starts;
  MPI_Request request = MPI_REQUEST_NULL;
};

void complete(World const& world, std::unique_ptr<Pending>& pending, char const* what) {
  Patience const patience(world);
  for (int done = 0;;) {
    check_mpi(MPI_Test(&pending->request, &done, MPI_STATUS_IGNORE));
    if (done != 0) return;
    if (patience.pause()) continue;
    // MPI cannot cancel a collective, so it may yet write to this memory.
    static auto* const abandoned = new std::vector<std::unique_ptr<Pending>>;
    abandoned->push_back(std::move(pending));
    throw std::runtime_error(hang_report(world, fmt::format("{} ({} ranks)", what, world.size())));
  }
}

int as_count(std::int64_t bytes) {
  if (bytes > INT_MAX) throw std::length_error("ranks' hosts cannot exchange 2 GiB in one call");
  return static_cast<int>(bytes);
}

std::vector<std::string> collect(World const& world, std::string const& bytes, bool everywhere) {
  if (world.size() == 1) return {bytes};
  auto const sizes = world.all_gather(static_cast<std::int64_t>(bytes.size()));
  auto pending = std::make_unique<Pending>();
  std::int64_t total = 0;
  for (auto const size : sizes) {
    pending->starts.push_back(as_count(total));
    pending->counts.push_back(as_count(size));
    total = as_count(total + size);
  }
  bool const receives = everywhere || world.rank() == 0;
  pending->mine = bytes;
  pending->all.resize(receives ? total : 0);
  auto& e = *pending;
  int const count = e.counts[world.rank()];
  MPI_Comm comm = world.handle().comm;
  check_mpi(everywhere
                ? MPI_Iallgatherv(e.mine.data(), count, MPI_BYTE, e.all.data(), e.counts.data(),
                                  e.starts.data(), MPI_BYTE, comm, &e.request)
                : MPI_Igatherv(e.mine.data(), count, MPI_BYTE, e.all.data(), e.counts.data(),
                               e.starts.data(), MPI_BYTE, 0, comm, &e.request));
  complete(world, pending, "a gather between hosts");
  std::vector<std::string> parts;
  for (int rank = 0; receives && rank < world.size(); ++rank) {
    parts.push_back(e.all.substr(e.starts[rank], e.counts[rank]));
  }
  return parts;
}

World child_of(World const& parent, MPI_Comm comm) {
  auto handle = std::make_shared<World::Handle>(comm);
  handle->watchdog = parent.watchdog();
  handle->crowded = parent.handle().crowded;
  return World(std::move(handle));
}

}  // namespace

void check_mpi(int code) {
  if (code == MPI_SUCCESS) return;
  std::string text(MPI_MAX_ERROR_STRING, '\0');
  int length = 0;
  MPI_Error_string(code, text.data(), &length);
  throw std::runtime_error("MPI failed: " + text.substr(0, length));
}

void set_whole_world(World const& world) { whole_world() = world; }

World::Handle::Handle(MPI_Comm owned) : comm(owned) {
  MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
  MPI_Comm_rank(comm, &rank);
  MPI_Comm_size(comm, &size);
}

World::Handle::~Handle() {
  if (comm == MPI_COMM_NULL || std::uncaught_exceptions() > 0) return;
  int finalized = 0;
  MPI_Finalized(&finalized);
  if (finalized == 0) MPI_Comm_free(&comm);
}

World World::self() { return World(std::make_shared<Handle>()); }
World World::all() { return whole_world(); }

int World::rank() const { return handle_->rank; }
int World::size() const { return handle_->size; }

void World::set_watchdog(double seconds) const { handle_->watchdog = seconds; }
double World::watchdog() const { return handle_->watchdog; }

World World::split(int color) const {
  if (size() == 1) {
    World alone = self();
    alone.set_watchdog(watchdog());
    return alone;
  }
  // Splitting blocks and spins inside MPI, out of the watchdog's sight, so meet first.
  barrier("all ranks to form groups");
  MPI_Comm comm = MPI_COMM_NULL;
  check_mpi(MPI_Comm_split(handle_->comm, color, rank(), &comm));
  return child_of(*this, comm);
}

World World::same_host() const {
  if (size() == 1) return split(0);
  barrier("all ranks to form groups");
  MPI_Comm comm = MPI_COMM_NULL;
  check_mpi(MPI_Comm_split_type(handle_->comm, MPI_COMM_TYPE_SHARED, rank(), MPI_INFO_NULL, &comm));
  return child_of(*this, comm);
}

void World::barrier(char const* what) const {
  if (size() == 1) return;
  auto pending = std::make_unique<Pending>();
  check_mpi(MPI_Ibarrier(handle_->comm, &pending->request));
  complete(*this, pending, what);
}

std::string World::broadcast(std::string bytes, int root) const {
  if (size() == 1) return bytes;
  auto const length = all_gather(static_cast<std::int64_t>(bytes.size())).at(root);
  auto pending = std::make_unique<Pending>();
  pending->all = std::move(bytes);
  pending->all.resize(length);
  check_mpi(MPI_Ibcast(pending->all.data(), as_count(length), MPI_BYTE, root, handle_->comm,
                       &pending->request));
  complete(*this, pending, "a broadcast between hosts");
  return std::move(pending->all);
}

void World::all_gather_bytes(void const* mine, void* all, std::size_t bytes) const {
  if (size() == 1) {
    std::memcpy(all, mine, bytes);
    return;
  }
  auto pending = std::make_unique<Pending>();
  pending->mine.assign(static_cast<char const*>(mine), bytes);
  pending->all.resize(bytes * size());
  int const count = as_count(static_cast<std::int64_t>(bytes));
  check_mpi(MPI_Iallgather(pending->mine.data(), count, MPI_BYTE, pending->all.data(), count,
                           MPI_BYTE, handle_->comm, &pending->request));
  complete(*this, pending, "an all-gather between hosts");
  std::memcpy(all, pending->all.data(), pending->all.size());
}

std::vector<std::string> World::all_gather(std::string const& bytes) const {
  return collect(*this, bytes, true);
}

std::vector<std::string> World::gather(std::string const& bytes) const {
  return collect(*this, bytes, false);
}

void World::together(std::function<void()> const& work) const {
  if (size() == 1) return work();
  enum class Outcome { done, bad_input, stopped, failed };
  Outcome outcome = Outcome::done;
  std::string message;
  try {
    work();
  } catch (InputError const& error) {
    outcome = Outcome::bad_input;
    message = error.what();
  } catch (Stopped const&) {
    outcome = Outcome::stopped;
  } catch (std::exception const& error) {
    outcome = Outcome::failed;
    message = error.what();
  }
  auto const outcomes = all_gather(outcome);
  auto const first = std::ranges::find_if(outcomes, [](Outcome o) { return o != Outcome::done; });
  if (first == outcomes.end()) return;
  if (*first == Outcome::stopped) throw Stopped();
  auto const root = static_cast<int>(first - outcomes.begin());
  message = broadcast(message, root);
  if (*first == Outcome::bad_input) throw InputError(message);
  bool const all_failed = std::ranges::count(outcomes, Outcome::done) == 0;
  throw std::runtime_error(all_failed ? message : fmt::format("rank {}: {}", root, message));
}

void World::abort(int status) const {
  std::fflush(nullptr);
  int started = 0;
  MPI_Initialized(&started);
  if (started != 0) MPI_Abort(MPI_COMM_WORLD, status);
  std::_Exit(status);
}

}  // namespace keel
