#include "plan/simulate/simulator.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <deque>
#include <stdexcept>

#include "plan/describe.hpp"
#include "plan/simulate/trace.hpp"

namespace keel {
namespace {

/// Where all ranks' loops are alike, these show a first, a middle and a last iteration.
constexpr int iterations_that_prove = 3;

/// Asynchronous work from its start to its wait.
struct Flight {
  Event const* event = nullptr;
  double posted = 0;
  double finish = 0;
};

/// Tickets below `awaited` are forgotten, and those below `finished` know their finish.
struct Stream {
  std::vector<Flight> flights;  // from ticket `first` on
  std::int64_t first = 0;
  std::int64_t awaited = 0;
  std::int64_t finished = 0;
  double free_at = 0;
  bool has_arrived = false;  // whether its peers can see its head

  std::int64_t started() const { return first + std::ssize(flights); }
  Flight& at(std::int64_t ticket) { return flights[ticket - first]; }
  Event const* head() const {
    return finished < started() ? flights[finished - first].event : nullptr;
  }

  void forget_up_to(std::int64_t ticket) {
    awaited = std::max(awaited, ticket + 1);
    if (2 * (awaited - first) < std::ssize(flights)) return;
    flights.erase(flights.begin(), flights.begin() + (awaited - first));
    first = awaited;
  }
};

struct Rank {
  Trace const* trace = nullptr;
  std::vector<Stream> streams;
  int iterations = 0;
  int iteration = 0;
  int next = 0;
  bool has_worked = false;  // whether the work before the next event is done
  int last_started = 0;     // a stream
  bool is_queued = true;
  RankTime time = {};
};

bool agree(Collective const& a, Collective const& b) {
  if (a.dtype != b.dtype || (a.kind == b.kind) == is_point_to_point(a)) return false;
  return &a == &b || a.kind == Collective::Kind::all_to_all || a.counts == b.counts;
}

/// Untimed, a rank stands still at each start until that work is over.
class Performance {
 public:
  /// Axes of degree 1 in `degrees` have no peers to wait for.
  Performance(Mesh const& mesh, std::vector<int> degrees, std::vector<Trace const*> const& traces,
              Pace const& pace, bool timed)
      : mesh_(mesh), degrees_(std::move(degrees)), pace_(pace), timed_(timed) {
    auto const axes = degrees_.size();
    strides_.assign(axes, 1);
    for (auto axis = axes; axis-- > 1;) strides_[axis - 1] = strides_[axis] * degrees_[axis];
    arrived_.assign(axes, std::vector<int>(traces.size(), 0));

    auto const& model = traces.front()->loop;
    bool const loops_are_alike = std::ranges::all_of(traces, [&](Trace const* trace) {
      return trace->loop.count == model.count && trace->loop.stride == model.stride;
    });
    for (auto const* trace : traces) {
      auto const count = trace->loop.count;
      ready_.push_back(static_cast<int>(ranks_.size()));
      ranks_.push_back(
          {trace, std::vector<Stream>(axes + 1),
           loops_are_alike && !timed ? std::min(count, iterations_that_prove) : count});
      if (timed) ranks_.back().time.exposed.assign(axes + 1, 0);
    }
  }

  std::vector<RankTime> run() && {
    for (; !ready_.empty(); ready_.pop_front()) advance(ready_.front());
    throw_if_stuck();
    std::vector<RankTime> times;
    for (auto& rank : ranks_) times.push_back(std::move(rank.time));
    return times;
  }

 private:
  int coordinate(int rank, int axis) const { return rank / strides_[axis] % degrees_[axis]; }
  int peer(int rank, int axis, int at) const {
    return rank + (at - coordinate(rank, axis)) * strides_[axis];
  }
  Collective const* head(int rank, int axis) const {
    auto const& stream = ranks_[rank].streams[axis];
    return stream.has_arrived ? stream.head()->collective : nullptr;
  }

  void advance(int index) {
    auto& rank = ranks_[index];
    auto const& trace = *rank.trace;
    while (rank.next < std::ssize(trace.events)) {
      if (!timed_ && rank.streams[rank.last_started].head() != nullptr) break;
      auto const& event = trace.events[rank.next];
      if (!std::exchange(rank.has_worked, true)) {
        rank.time.compute += event.compute;
        rank.time.replays += event.replays;
        rank.time.end += event.compute + event.replays;
      }
      if (event.kind == Event::Kind::wait && !wait(rank, event)) break;
      if (event.kind == Event::Kind::start) start(index, event);
      rank.has_worked = false;
      if (++rank.next == trace.loop.end && rank.iteration + 1 < rank.iterations) {
        ++rank.iteration;
        rank.next = trace.loop.begin;
      }
    }
    rank.is_queued = false;
  }

  bool runs_on_compute(Event const& event) const {
    return event.collective != nullptr && !pace_.collectives_overlap;
  }

  void start(int index, Event const& event) {
    auto& rank = ranks_[index];
    if (runs_on_compute(event)) stall(rank, rank.time.end + event.seconds, event.stream);
    auto& stream = rank.streams[rank.last_started = event.stream];
    bool const is_head = stream.head() == nullptr;
    stream.flights.push_back({&event, rank.time.end});
    if (!is_head) return;
    for (arrivals_ = {index}; !arrivals_.empty();) {
      auto const arriving = arrivals_.back();
      arrivals_.pop_back();
      if (completes_group(arriving, event.stream)) finish_group(event.stream);
    }
  }

  static std::int64_t ticket_of(Rank const& rank, Event const& wait) {
    auto const& trace = *rank.trace;
    auto const in_iteration = [&](int event, int iteration) {
      return trace.events[event].ticket +
             std::int64_t{iteration} * trace.starts_per_iteration[wait.stream];
    };
    if (wait.carried >= 0 && rank.iteration > 0)
      return in_iteration(wait.carried, rank.iteration - 1);
    return in_iteration(wait.awaited, wait.awaited < trace.loop.begin ? 0 : rank.iteration);
  }

  bool wait(Rank& rank, Event const& event) {
    auto& stream = rank.streams[event.stream];
    auto const ticket = ticket_of(rank, event);
    if (ticket >= stream.finished) return false;
    for (auto earlier = stream.awaited; timed_ && earlier <= ticket; ++earlier) {
      auto const& flight = stream.at(earlier);
      stall(rank, flight.finish - (runs_on_compute(*flight.event) ? 0 : flight.event->seconds), -1);
      stall(rank, flight.finish, event.stream);
    }
    stream.forget_up_to(ticket);
    return true;
  }

  void stall(Rank& rank, double until, int stream) const {
    auto& time = rank.time;
    if (!timed_ || until <= time.end) return;
    (stream < 0 ? time.idle : time.exposed[stream]) += until - time.end;
    if (time.stalls.size() < RankTime::most_stalls)
      time.stalls.push_back({time.end, until, stream});
    time.end = until;
  }

  /// A rank's next flight has come to the head of its stream. Says whether all of its members'
  /// have, and if so leaves them in `group_`.
  bool completes_group(int rank, int axis) {
    ranks_[rank].streams[axis].has_arrived = true;
    auto const* mine = head(rank, axis);
    group_ = {rank};
    if (mine == nullptr || degrees_[axis] == 1) return true;
    if (is_point_to_point(*mine)) {
      auto const other = peer(rank, axis, mine->members.at(0));
      auto const* theirs = head(other, axis);
      group_ = {std::min(rank, other), std::max(rank, other)};
      return theirs != nullptr && is_point_to_point(*theirs) &&
             theirs->members.at(0) == coordinate(rank, axis);
    }
    group_.clear();
    if (mine->members.empty()) {
      auto& arrived = arrived_[axis][peer(rank, axis, 0)];
      if (++arrived < degrees_[axis]) return false;
      arrived = 0;
      for (int at = 0; at < degrees_[axis]; ++at) group_.push_back(peer(rank, axis, at));
      return true;
    }
    for (auto const at : mine->members) group_.push_back(peer(rank, axis, at));
    return std::ranges::all_of(group_, [&](int member) {
      auto const* theirs = head(member, axis);
      return theirs != nullptr && !is_point_to_point(*theirs) && theirs->members == mine->members;
    });
  }

  void finish_group(int axis) {
    if (group_.size() > 1) check_agreement(axis);
    double begin = 0;
    double seconds = 0;
    for (auto const member : group_) {
      auto& stream = ranks_[member].streams[axis];
      auto const& flight = stream.at(stream.finished);
      begin = std::max({begin, flight.posted, stream.free_at});
      if (!runs_on_compute(*flight.event)) seconds = std::max(seconds, flight.event->seconds);
    }
    for (auto const member : group_) {
      auto& stream = ranks_[member].streams[axis];
      stream.free_at = stream.at(stream.finished++).finish = begin + seconds;
      stream.has_arrived = false;
      if (stream.head() != nullptr) arrivals_.push_back(member);
      if (!std::exchange(ranks_[member].is_queued, true)) ready_.push_back(member);
    }
  }

  void check_agreement(int axis) const {
    auto const& first = *head(group_[0], axis);
    for (std::size_t i = 1; i < group_.size(); ++i) {
      auto const& other = *head(group_[i], axis);
      bool agreed = agree(first, other);
      for (std::size_t j = 0; agreed && first.kind == Collective::Kind::all_to_all && j <= i; ++j) {
        auto const& earlier = *head(group_[j], axis);
        agreed = other.counts.at(j) == earlier.receive_counts.at(i) &&
                 earlier.counts.at(i) == other.receive_counts.at(j);
      }
      if (agreed) continue;
      throw std::runtime_error(fmt::format(
          "the plan is unsound: on axis {}, rank {} starts the {} of {} ({} {}), but rank {} the "
          "{} of {} ({} {})",
          mesh_.axes[axis].name, group_[0], name_of(first.kind), first.label,
          to_string(first.counts), to_string(first.dtype), group_[i], name_of(other.kind),
          other.label, to_string(other.counts), to_string(other.dtype)));
    }
  }

  void throw_if_stuck() const {
    constexpr int most_listed = 8;
    std::string stuck;
    int listed = 0;
    for (int rank = 0; rank < std::ssize(ranks_); ++rank) {
      for (int axis = 0; axis < std::ssize(degrees_); ++axis) {
        auto const* collective = head(rank, axis);
        if (collective == nullptr || ++listed > most_listed) continue;
        stuck += fmt::format("\n  rank {} is at the {} on axis {}", rank,
                             describe(Instruction{*collective}), mesh_.axes[axis].name);
      }
    }
    if (!stuck.empty()) throw std::runtime_error("the plan would deadlock:" + stuck);
  }

  Mesh const& mesh_;
  std::vector<int> degrees_;
  Pace const& pace_;
  bool timed_;
  std::vector<int> strides_;
  std::vector<Rank> ranks_;
  std::deque<int> ready_;
  /// For each axis, by a line's first rank: how many of the line are at a collective of all.
  std::vector<std::vector<int>> arrived_;
  std::vector<int> arrivals_;  // ranks whose stream has a new head
  std::vector<int> group_;
};

}  // namespace

struct Simulator::Traces {
  Mesh const& mesh;
  Pace pace;
  CollectivePool pool = {};
  std::deque<Trace> list = {};

  std::vector<Trace const*> numbered(std::vector<int> const& numbers) const {
    std::vector<Trace const*> traces;
    traces.reserve(numbers.size());
    for (auto const number : numbers) traces.push_back(&list.at(number));
    return traces;
  }
};

Simulator::Simulator(Mesh const& mesh, Pace pace) : traces_(new Traces{mesh, std::move(pace)}) {}

Simulator::~Simulator() = default;

int Simulator::add(Plan const& plan) {
  auto& all = *traces_;
  all.list.push_back(trace_of(plan, all.mesh, all.pace, all.pool));
  return static_cast<int>(all.list.size()) - 1;
}

void Simulator::prove(std::vector<int> const& trace_of_rank) const {
  auto const& all = *traces_;
  Performance(all.mesh, all.mesh.degrees(), all.numbered(trace_of_rank), all.pace, false).run();
}

std::vector<RankTime> Simulator::time(int axis, std::vector<int> const& traces) const {
  auto const& all = *traces_;
  std::vector<int> degrees(all.mesh.axes.size(), 1);
  if (axis >= 0) degrees[axis] = all.mesh.axes[axis].degree;
  return Performance(all.mesh, degrees, all.numbered(traces), all.pace, true).run();
}

}  // namespace keel
