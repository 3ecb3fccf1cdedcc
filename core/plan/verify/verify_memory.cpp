#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "plan/access.hpp"
#include "plan/describe.hpp"
#include "plan/verify/verify.hpp"

namespace keel {
namespace {

[[noreturn]] void fail(std::string const& fault) {
  throw std::runtime_error("the plan is unsound: " + fault);
}

void check_bounds(Plan const& plan, Instruction const& instruction) {
  for_each_access(instruction, [&](Span const& span, bool) {
    if (span.buffer < 0 || span.buffer >= std::ssize(plan.buffers) || span.offset < 0 ||
        span.offset + span.bytes > plan.buffers[span.buffer].bytes) {
      fail(describe(instruction) + " reaches outside its buffer");
    }
  });
}

void check_race(Plan const& plan, Instruction const& running, Instruction const& starting) {
  if (stream_of(running) == stream_of(starting)) return;
  for_each_access(running, [&](Span const& a, bool a_writes) {
    for_each_access(starting, [&](Span const& b, bool b_writes) {
      if ((a_writes || b_writes) && a.buffer == b.buffer && a.offset < b.offset + b.bytes &&
          b.offset < a.offset + a.bytes) {
        fail(fmt::format("{} touches {} before the wait for {}", describe(starting),
                         plan.buffers[a.buffer].name, describe(running)));
      }
    });
  });
}

void check_streams(Plan const& plan) {
  std::set<int> in_flight;
  for (int index = 0; index < std::ssize(plan.instructions); ++index) {
    auto const& instruction = plan.instructions[index];
    if (auto const* wait = std::get_if<Wait>(&instruction.action)) {
      if (in_flight.erase(wait->instruction) == 0) fail("a wait has nothing to wait for");
      continue;
    }
    check_bounds(plan, instruction);
    for (auto const running : in_flight) check_race(plan, plan.instructions[running], instruction);
    if (stream_of(instruction) != compute_stream) in_flight.insert(index);
  }
  if (!in_flight.empty())
    fail("nothing waits in time for " + describe(plan.instructions[*in_flight.begin()]));
}

/// The arena bytes that an instruction touches.
std::vector<std::tuple<Space, std::int64_t, std::int64_t, bool>> footprint(Plan const& plan,
                                                                           int instruction) {
  std::vector<std::tuple<Space, std::int64_t, std::int64_t, bool>> accesses;
  for_each_access(plan.instructions[instruction], [&](Span const& span, bool writes) {
    auto const& buffer = plan.buffers[span.buffer];
    accesses.emplace_back(buffer.space, buffer.offset + span.offset, span.bytes, writes);
  });
  return accesses;
}

/// All that is alive at one end of the loop and not at the other must be carried.
template <class Name>
void check_carried(Loop const& loop, std::vector<Carried> const& carried,
                   std::map<int, Lifetime> const& lifetimes, Name const& name_of) {
  std::map<int, std::pair<bool, bool>> expected;
  for (auto const& [before, after] : carried) {
    expected[before] = {true, false};
    expected[after] = {false, true};
    if (lifetimes.at(before).last >= lifetimes.at(after).first)
      fail("the loop carries " + name_of(after) + " into a place that is still in use");
  }
  for (auto const& [index, lifetime] : lifetimes) {
    std::pair const alive{lifetime.first < loop.begin && loop.begin <= lifetime.last,
                          lifetime.first < loop.end && loop.end <= lifetime.last};
    bool const is_right =
        expected.contains(index) ? alive == expected[index] : alive.first == alive.second;
    if (!is_right)
      fail("the loop does not carry " + name_of(index) + " from one iteration to the next");
  }
}

/// An iteration has to end as it began. Then what holds for the plan as written holds for every
/// iteration.
void check_loop(Plan const& plan) {
  auto const& loop = plan.loop;
  if (loop.count == 0) return;
  std::map<int, Lifetime> buffers;
  auto const lifetimes = lifetimes_of(plan);
  for (int index = 0; index < std::ssize(lifetimes); ++index) {
    if (!plan.buffers[index].persistent)
      buffers.emplace_hint(buffers.end(), index, lifetimes[index]);
  }
  check_carried(loop, loop.buffers, buffers, [&](int buffer) { return plan.buffers[buffer].name; });
  for (auto const& [before, after] : loop.buffers) {
    auto const& a = plan.buffers[before];
    auto const& b = plan.buffers[after];
    if (a.space != b.space || a.offset != b.offset || a.bytes != b.bytes)
      fail("the loop leaves " + b.name + " elsewhere than the next iteration reads it");
  }

  std::map<int, Lifetime> flights;
  for (int index = 0; index < std::ssize(plan.instructions); ++index) {
    if (auto const* wait = std::get_if<Wait>(&plan.instructions[index].action))
      flights[wait->instruction] = {wait->instruction, index};
  }
  auto const name_of = [&](int instruction) { return describe(plan.instructions[instruction]); };
  check_carried(loop, loop.instructions, flights, name_of);
  for (auto const& [before, after] : loop.instructions) {
    if (stream_of(plan.instructions[before]) != stream_of(plan.instructions[after]) ||
        footprint(plan, before) != footprint(plan, after)) {
      fail("the loop leaves " + name_of(after) + " in flight in the place of " + name_of(before));
    }
  }
}

/// Sweeps over time with the live buffers sorted by address, so only neighbours need comparing.
void check_overlaps(Plan const& plan) {
  auto const lifetimes = lifetimes_of(plan);
  std::vector<std::tuple<int, bool, int>> events;  // time, whether it begins, buffer
  for (int buffer = 0; buffer < std::ssize(plan.buffers); ++buffer) {
    if (lifetimes[buffer].last < 0 || plan.buffers[buffer].bytes == 0) continue;
    events.emplace_back(lifetimes[buffer].first, true, buffer);
    events.emplace_back(lifetimes[buffer].last + 1, false, buffer);
  }
  std::sort(events.begin(), events.end());

  std::int64_t const arenas[] = {plan.arenas.device, plan.arenas.host, plan.arenas.disk};
  std::map<std::pair<Space, std::int64_t>, Buffer const*> live;
  for (auto const& [time, begins, index] : events) {
    auto const& buffer = plan.buffers[index];
    if (!begins) {
      live.erase({buffer.space, buffer.offset});
      continue;
    }
    auto const end = buffer.offset + buffer.bytes;
    if (end > arenas[static_cast<int>(buffer.space)]) fail(buffer.name + " lies outside its arena");
    if (auto const above = live.lower_bound({buffer.space, end}); above != live.begin()) {
      auto const& other = *std::prev(above)->second;
      if (other.space == buffer.space && other.offset + other.bytes > buffer.offset) {
        fail(fmt::format("{} and {} are alive together and overlap", other.name, buffer.name));
      }
    }
    live[{buffer.space, buffer.offset}] = &buffer;
  }
}

}  // namespace

void verify_memory(Plan const& plan) {
  check_streams(plan);
  check_overlaps(plan);
  check_loop(plan);
}

}  // namespace keel
