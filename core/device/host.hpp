#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

#include "device/runtime.hpp"

namespace keel {

/// Bytes that processes here can still take: the least that the machine and this process's cgroups
/// leave, counting reclaimable file cache as free. `root` holds `proc` and `sys`.
std::int64_t available_host_memory(std::filesystem::path const& root = "/");

/// Throws if that much is not available. Touching it would only summon the out-of-memory killer.
void require_host_memory(std::int64_t bytes);

/// How many cores' worth of time this process's cgroups allow; 0 if they set no limit.
double cpu_quota(std::filesystem::path const& root = "/");

/// The physical cores that this process may run on, each named by its first hardware thread.
std::vector<int> usable_cores();

struct HostFacts {
  std::vector<std::vector<int>> cores;  // usable_cores() of each rank on the host
  int local_rank = 0;
  int machine_cores = 0;
  double quota = 0;           // as cpu_quota()
  int requested_threads = 0;  // OMP_NUM_THREADS; 0 if unset
};

/// The facts of this process, as if it were the only rank here.
HostFacts host_facts();

/// A core that several ranks may use is divided between them.
HostShare choose_share(HostFacts const& facts);

}  // namespace keel
