#include "plan/simulate/trace.hpp"

#include <map>
#include <tuple>

#include "plan/access.hpp"

namespace keel {

bool CollectiveOrder::operator()(Collective const& a, Collective const& b) const {
  auto const key = [](Collective const& c) {
    return std::tie(c.kind, c.axis, c.dtype, c.label, c.members, c.counts, c.receive_counts);
  };
  return key(a) < key(b);
}

Trace trace_of(Plan const& plan, Mesh const& mesh, Pace const& pace, CollectivePool& pool) {
  auto const axes = static_cast<int>(mesh.axes.size());
  auto const& loop = plan.loop;
  Trace trace{.loop = {0, 0, loop.count, loop.stride},
              .starts_per_iteration = std::vector(axes + 1, 0)};
  auto& events = trace.events;
  std::vector<int> started(axes + 1, 0);
  std::map<int, int> event_of;  // for each asynchronous instruction
  Event next;
  auto const close = [&] { events.push_back(std::exchange(next, {})); };
  auto const mark = [&] {
    close();
    return static_cast<int>(events.size());
  };

  for (int index = 0; index <= std::ssize(plan.instructions); ++index) {
    if (loop.count > 0 && index == loop.begin) trace.loop.begin = mark();
    if (loop.count > 0 && index == loop.end) trace.loop.end = mark();
    if (index == std::ssize(plan.instructions)) break;

    auto const& instruction = plan.instructions[index];
    if (auto const* wait = std::get_if<Wait>(&instruction.action)) {
      next.kind = Event::Kind::wait;
      next.awaited = event_of.at(wait->instruction);
      next.stream = events[next.awaited].stream;
      close();
      continue;
    }
    auto const seconds = pace.seconds ? pace.seconds(plan, instruction) : 0;
    auto const stream = stream_of(instruction);
    if (stream == compute_stream) {
      auto const* call = std::get_if<Call>(&instruction.action);
      (call != nullptr && call->signature->replay ? next.replays : next.compute) += seconds;
      continue;
    }
    next.kind = Event::Kind::start;
    next.stream = stream == copy_stream ? axes : stream;
    next.ticket = started[next.stream]++;
    next.seconds = seconds;
    if (auto const* collective = std::get_if<Collective>(&instruction.action)) {
      auto bare = *collective;
      bare.from = bare.to = {};
      if (!is_point_to_point(bare) && std::ssize(bare.members) == mesh.axes[stream].degree)
        bare.members.clear();
      next.collective = &*pool.insert(std::move(bare)).first;
    }
    if (index >= loop.begin && index < loop.end) ++trace.starts_per_iteration[next.stream];
    event_of[index] = static_cast<int>(events.size());
    close();
  }
  mark();

  for (auto const& [before, after] : loop.instructions) {
    for (int index = trace.loop.begin; index < trace.loop.end; ++index) {
      if (events[index].awaited == event_of.at(before)) events[index].carried = event_of.at(after);
    }
  }
  return trace;
}

}  // namespace keel
