#include "comm/cuda/nccl_teams.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <stdexcept>
#include <utility>

#include "comm/cuda/deadline.hpp"
#include "comm/cuda/nccl_calls.hpp"
#include "comm/patience.hpp"
#include "device/cuda/handles.hpp"

namespace keel::cuda {
namespace {

/// What the first member of a team tells the others.
struct Invitation {
  std::size_t team = 0;  // a hash of its axis and members
  ncclUniqueId id = {};
};

std::size_t team_hash(std::size_t axis, std::vector<int> const& members) {
  std::string name = std::to_string(axis);
  for (int const member : members) name += fmt::format(",{}", member);
  return std::hash<std::string>()(name);
}

ncclUniqueId find_id(std::string const& invitations, std::size_t team) {
  for (std::size_t at = 0; at < invitations.size(); at += sizeof(Invitation)) {
    Invitation invitation;
    std::memcpy(&invitation, invitations.data() + at, sizeof invitation);
    if (invitation.team == team) return invitation.id;
  }
  throw std::logic_error("the members of a subgroup disagree about it");
}

int first_of(std::vector<int> const& members) { return members.empty() ? 0 : members.front(); }

int place_in(std::vector<int> const& members, Axis const& line) {
  if (members.empty()) return line.coordinate;
  return static_cast<int>(std::ranges::find(members, line.coordinate) - members.begin());
}

int team_size(std::vector<int> const& members, Axis const& line) {
  return members.empty() ? line.degree : static_cast<int>(members.size());
}

/// Each member sends a byte to the one that is so many places on.
void send_around(ncclComm_t comm, int self, int size, int distance) {
  Stream const stream;
  DeviceMemory const bytes(2, stream);
  grouped([&] {
    check(ncclSend(bytes.data(), 1, ncclInt8, (self + distance) % size, comm, stream));
    check(ncclRecv(bytes.data() + 1, 1, ncclInt8, (self + size - distance) % size, comm, stream));
  });
  synchronize(stream);
}

}  // namespace

void exit_with_report(std::string const& report) {
  fmt::print(stderr, "{}\n", report);
  std::_Exit(1);
}

NcclTeams::NcclTeams(World const& world, std::vector<Axis> const& axes,
                     CommunicatorOptions const& options,
                     std::function<void(std::string const&)> const& give_up)
    : teams_(axes.size()) {
  // Without this, operations of two axes that are in flight together can deadlock.
  setenv("NCCL_LAUNCH_ORDER_IMPLICIT", "1", 0);
  // Connecting on first use blocks the host until the peers get there, which plans do not allow
  // for.
  setenv("NCCL_RUNTIME_CONNECT", "0", 0);

  for (Subgroup const& subgroup : options.subgroups) {
    if (std::ssize(subgroup.members) < axes.at(subgroup.axis).degree) {
      teams_[subgroup.axis][subgroup.members] = nullptr;
    }
  }
  std::string mine;
  world.together([&] {
    for (std::size_t axis = 0; axis < axes.size(); ++axis) {
      if (axes[axis].degree > 1) teams_[axis][{}] = nullptr;
      for (auto const& [members, comm] : teams_[axis]) {
        if (first_of(members) != axes[axis].coordinate) continue;
        Invitation invitation{team_hash(axis, members)};
        check(ncclGetUniqueId(&invitation.id));
        mine.append(reinterpret_cast<char const*>(&invitation), sizeof invitation);
      }
    }
    require_ordered_launches();
  });
  auto const invitations = world.all_gather(mine);

  Deadline const deadline(world.watchdog(), [&] {
    give_up(hang_report(world, "the other ranks to join NCCL's communicators"));
  });
  // Joining blocks, so all ranks must go through their teams in one order: that of the maps.
  for (std::size_t axis = 0; axis < axes.size(); ++axis) {
    Axis const& line = axes[axis];
    for (auto& [members, comm] : teams_[axis]) {
      check(ncclCommInitRank(
          &comm, team_size(members, line),
          find_id(invitations[line.rank_at(first_of(members))], team_hash(axis, members)),
          place_in(members, line)));
    }
  }
  connect_peers(axes, options.all_to_alls);
}

/// An older NCCL ignores NCCL_LAUNCH_ORDER_IMPLICIT, which only a single communicator can do
/// without.
void NcclTeams::require_ordered_launches() const {
  std::size_t count = 0;
  for (auto const& of_axis : teams_) count += of_axis.size();
  int version = 0;
  check(ncclGetVersion(&version));
  if (count <= 1 || version >= 22600) return;
  throw std::runtime_error(fmt::format(
      "this is NCCL {}.{}, with which collectives among different groups of ranks can deadlock. "
      "Install NCCL 2.26 or later, or use only one axis under `parallel`.",
      version / 10000, version / 100 % 100));
}

/// Sends and receives connect on first use, which blocks the host and takes memory. So that happens
/// now: between neighbours for a pipeline, and between all members for an all-to-all.
void NcclTeams::connect_peers(std::vector<Axis> const& axes,
                              std::vector<Subgroup> const& all_to_alls) const {
  for (std::size_t axis = 0; axis < axes.size(); ++axis) {
    Axis const& line = axes[axis];
    for (auto const& team : teams_[axis]) {
      auto const& members = team.first;
      int const size = team_size(members, line);
      bool const reaches_all = std::ranges::any_of(all_to_alls, [&](Subgroup const& group) {
        return std::cmp_equal(group.axis, axis) &&
               (members.empty() ? team_size(group.members, line) == size
                                : group.members == members);
      });
      for (int distance = 1; distance < size; ++distance) {
        bool const is_neighbour = members.empty() && (distance == 1 || distance == size - 1);
        if (reaches_all || is_neighbour)
          send_around(team.second, place_in(members, line), size, distance);
      }
    }
  }
}

NcclTeams::~NcclTeams() {
  for (auto const& of_axis : teams_) {
    for (auto const& [members, comm] : of_axis) ncclCommDestroy(comm);
  }
}

void NcclTeams::abort() {
  for (auto& of_axis : teams_) {
    for (auto const& [members, comm] : of_axis) ncclCommAbort(comm);
    of_axis.clear();
  }
}

ncclComm_t NcclTeams::find(Collective const& collective, Group const& group) const {
  bool const to_a_peer = group.self() == group.size();
  if (group.size() == 1 && !to_a_peer) return nullptr;
  auto const& of_axis = teams_.at(collective.axis);
  if (!to_a_peer) {
    if (auto const team = of_axis.find(collective.members); team != of_axis.end())
      return team->second;
  }
  ncclComm_t whole = of_axis.at({});
  int degree = 0;
  check(ncclCommCount(whole, &degree));
  if (to_a_peer || group.size() == degree) return whole;
  throw std::logic_error(describe(collective) + " is among members that were not announced");
}

ncclResult_t NcclTeams::background_error() const {
  for (auto const& of_axis : teams_) {
    for (auto const& [members, comm] : of_axis) {
      ncclResult_t error = ncclSuccess;
      if (ncclResult_t const asked = ncclCommGetAsyncError(comm, &error); asked != ncclSuccess)
        return asked;
      if (error != ncclSuccess && error != ncclInProgress) return error;
    }
  }
  return ncclSuccess;
}

}  // namespace keel::cuda
