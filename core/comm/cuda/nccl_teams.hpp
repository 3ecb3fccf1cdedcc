#pragma once

#include <nccl.h>

#include <functional>
#include <map>
#include <vector>

#include "comm/communicator.hpp"
#include "comm/group.hpp"

namespace keel::cuda {

/// Prints the watchdog's report and ends the process, for a rank that is stuck inside a library.
[[noreturn]] void exit_with_report(std::string const& report);

/// One NCCL communicator for each axis of several ranks, and one for each of this rank's subgroups.
class NcclTeams {
 public:
  /// All ranks of the world must call it. `give_up` gets a report, on another thread, if joining
  /// takes longer than the world's watchdog allows.
  NcclTeams(World const& world, std::vector<Axis> const& axes, CommunicatorOptions const& options,
            std::function<void(std::string const&)> const& give_up = exit_with_report);
  ~NcclTeams();
  NcclTeams(NcclTeams const&) = delete;
  NcclTeams& operator=(NcclTeams const&) = delete;

  /// Null if the collective has one member. Throws for a subgroup that was not announced.
  ncclComm_t find(Collective const& collective, Group const& group) const;

  /// The first error that NCCL has met in the background, or ncclSuccess.
  ncclResult_t background_error() const;

  /// Ends all unfinished operations, without waiting for other ranks.
  void abort();

 private:
  using Members = std::vector<int>;  // coordinates; empty for the whole axis

  void require_ordered_launches() const;
  void connect_peers(std::vector<Axis> const& axes, std::vector<Subgroup> const& all_to_alls) const;

  std::vector<std::map<Members, ncclComm_t>> teams_;  // by axis
};

}  // namespace keel::cuda
