#include <fmt/core.h>

#include <deque>
#include <map>
#include <numeric>

#include "plan/access.hpp"
#include "plan/describe.hpp"
#include "plan/verify/verify.hpp"

namespace keel {
namespace {

using Kind = Collective::Kind;

bool is_point_to_point(Collective const& collective) {
  return collective.kind == Kind::send || collective.kind == Kind::receive;
}

/// The instructions that start a collective or wait for one.
std::vector<int> communication_of(Plan const& plan) {
  std::vector<int> events;
  for (int index = 0; index < std::ssize(plan.instructions); ++index) {
    auto const* wait = std::get_if<Wait>(&plan.instructions[index].action);
    if (stream_of(plan.instructions[wait != nullptr ? wait->instruction : index]) >= 0)
      events.push_back(index);
  }
  return events;
}

class Simulation {
 public:
  Simulation(std::vector<Plan const*> const& plans, Mesh const& mesh) : mesh_(mesh) {
    for (int rank = 0; rank < std::ssize(plans); ++rank) {
      auto const [events, is_new] = events_.try_emplace(plans[rank]);
      if (is_new) events->second = communication_of(*plans[rank]);
      ranks_.push_back({plans[rank], &events->second, mesh.coordinates(rank),
                        std::vector<std::deque<int>>(mesh.axes.size())});
      ready_.push_back(rank);
    }
    strides_.assign(mesh.axes.size(), 1);
    for (auto axis = mesh.axes.size(); axis-- > 1;)
      strides_[axis - 1] = strides_[axis] * mesh.axes[axis].degree;
  }

  void run() {
    for (; !ready_.empty(); ready_.pop_front()) advance(ready_.front());
    std::string stuck;
    int listed = 0;
    for (int rank = 0; rank < std::ssize(ranks_); ++rank) {
      for (int axis = 0; axis < std::ssize(strides_); ++axis) {
        auto const& stream = ranks_[rank].streams[axis];
        if (stream.empty() || ++listed > 8) continue;
        stuck += fmt::format("\n  rank {} is at the {} on axis {}", rank,
                             describe(ranks_[rank].plan->instructions[stream.front()]),
                             mesh_.axes[axis].layout->name);
      }
    }
    if (!stuck.empty()) throw std::runtime_error("the plan would deadlock:" + stuck);
  }

 private:
  struct Rank {
    Plan const* plan;
    std::vector<int> const* events;
    std::vector<int> coordinates;
    std::vector<std::deque<int>> streams;  // started and not finished, for each axis
    std::size_t next = 0;
  };

  Collective const* head(int rank, int axis) const {
    auto const& stream = ranks_[rank].streams[axis];
    if (stream.empty()) return nullptr;
    return &std::get<Collective>(ranks_[rank].plan->instructions[stream.front()].action);
  }

  /// How often the instruction at the head of a stream runs in a step.
  int repeats(int rank, int axis) const {
    auto const& loop = ranks_[rank].plan->loop;
    auto const index = ranks_[rank].streams[axis].front();
    return index >= loop.begin && index < loop.end ? loop.count : 1;
  }

  std::vector<int> group_of(Collective const& collective, int coordinate) const {
    auto members = collective.members;
    if (is_point_to_point(collective)) {
      members = {std::min(coordinate, members.at(0)), std::max(coordinate, members.at(0))};
    } else if (members.empty()) {
      members.resize(mesh_.axes[collective.axis].degree);
      std::iota(members.begin(), members.end(), 0);
    }
    return members;
  }

  void advance(int rank) {
    auto& self = ranks_[rank];
    for (int axis = 0; axis < std::ssize(strides_); ++axis) finish_ready(rank, axis);
    for (; self.next < self.events->size(); ++self.next) {
      auto const index = (*self.events)[self.next];
      auto const& instruction = self.plan->instructions[index];
      if (auto const* wait = std::get_if<Wait>(&instruction.action)) {
        auto const& stream = self.streams[stream_of(self.plan->instructions[wait->instruction])];
        if (!stream.empty() && stream.front() <= wait->instruction) return;
      } else {
        self.streams[stream_of(instruction)].push_back(index);
        finish_ready(rank, stream_of(instruction));
      }
    }
  }

  /// A collective finishes when it is first in the stream of each of its members.
  void finish_ready(int rank, int axis) {
    while (auto const* mine = head(rank, axis)) {
      auto const coordinate = ranks_[rank].coordinates[axis];
      auto const members = group_of(*mine, coordinate);
      std::vector<int> group;
      for (auto const member : members) {
        group.push_back(rank + (member - coordinate) * strides_[axis]);
        auto const* theirs = head(group.back(), axis);
        if (theirs == nullptr || is_point_to_point(*theirs) != is_point_to_point(*mine)) return;
        if ((!theirs->members.empty() || !mine->members.empty()) &&
            group_of(*theirs, member) != members)
          return;
      }
      check_agreement(group, axis);
      for (auto const member : group) {
        ranks_[member].streams[axis].pop_front();
        if (member != rank) ready_.push_back(member);
      }
    }
  }

  void check_agreement(std::vector<int> const& group, int axis) const {
    auto const& first = *head(group[0], axis);
    for (std::size_t i = 1; i < group.size(); ++i) {
      auto const& other = *head(group[i], axis);
      bool agree = other.dtype == first.dtype &&
                   repeats(group[i], axis) == repeats(group[0], axis) &&
                   (other.kind == first.kind) != is_point_to_point(first);
      if (first.kind != Kind::all_to_all) agree = agree && other.counts == first.counts;
      for (std::size_t j = 0; agree && first.kind == Kind::all_to_all && j <= i; ++j) {
        auto const& peer = *head(group[j], axis);
        agree = other.counts.at(j) == peer.receive_counts.at(i) &&
                peer.counts.at(i) == other.receive_counts.at(j);
      }
      if (agree) continue;
      throw std::runtime_error(fmt::format(
          "the plan is unsound: on axis {}, rank {} starts the {} of {} ({} {}), but rank {} the "
          "{} of {} ({} {})",
          mesh_.axes[axis].layout->name, group[0], name_of(first.kind), first.label,
          to_string(first.counts), to_string(first.dtype), group[i], name_of(other.kind),
          other.label, to_string(other.counts), to_string(other.dtype)));
    }
  }

  Mesh const& mesh_;
  std::map<Plan const*, std::vector<int>> events_;
  std::vector<Rank> ranks_;
  std::vector<int> strides_;
  std::deque<int> ready_;
};

}  // namespace

void verify_communication(std::vector<Plan const*> const& plans, Mesh const& mesh) {
  Simulation(plans, mesh).run();
}

}  // namespace keel
