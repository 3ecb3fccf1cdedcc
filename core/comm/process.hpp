#pragma once

#include <optional>
#include <string>

#include "comm/world.hpp"
#include "device/runtime.hpp"

namespace keel {

/// What `main` holds for as long as it runs: MPI if a launcher started the process, and Kokkos.
/// There is at most one, and everything that uses a World or a Device must end before it does.
class Process {
 public:
  /// Starts MPI, if there is a launcher. World::all() is valid from here on.
  Process();
  ~Process();
  Process(Process const&) = delete;
  Process& operator=(Process const&) = delete;

  World world() const { return World::all(); }

  /// On the first call, which all ranks must make, chooses the threads and the GPU and starts
  /// Kokkos. Commands that run no kernel never call it.
  Runtime const& runtime();

  /// Ends the job with one message on standard error, however many ranks call it. If all do within
  /// a second, they exit in good order. If not, the message names the rank, and the job is aborted.
  [[noreturn]] void fail(std::string const& message, int status);

 private:
  bool mpi_started_ = false;
  World failures_ = World::self();
  std::optional<Runtime> runtime_;
};

/// Whether a launcher has left the variables through which MPI finds the other ranks.
bool has_mpi_launcher();

}  // namespace keel
