#pragma once

#include <mpi.h>

#include "comm/world.hpp"

namespace keel {

struct World::Handle {
  Handle() = default;
  /// Takes the communicator over.
  explicit Handle(MPI_Comm owned);
  ~Handle();
  Handle(Handle const&) = delete;
  Handle& operator=(Handle const&) = delete;

  MPI_Comm comm = MPI_COMM_NULL;  // may be null if the size is 1
  int rank = 0;
  int size = 1;
  double watchdog = 0;
  /// The host has more ranks than cores, so a waiting rank keeps a working one from running.
  bool crowded = false;
};

/// Throws MPI's own words for an error code.
void check_mpi(int code);

/// What World::all() returns from now on.
void set_whole_world(World const& world);

}  // namespace keel
