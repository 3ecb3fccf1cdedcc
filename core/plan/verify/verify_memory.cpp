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
  auto const expect_quiet = [&] {
    if (!in_flight.empty())
      fail("nothing waits in time for " + describe(plan.instructions[*in_flight.begin()]));
  };
  for (int index = 0; index < std::ssize(plan.instructions); ++index) {
    auto const& instruction = plan.instructions[index];
    if (plan.loop.count > 0 && (index == plan.loop.begin || index == plan.loop.end)) expect_quiet();
    if (auto const* wait = std::get_if<Wait>(&instruction.action)) {
      if (in_flight.erase(wait->instruction) == 0) fail("a wait has nothing to wait for");
      continue;
    }
    check_bounds(plan, instruction);
    for (auto const running : in_flight) check_race(plan, plan.instructions[running], instruction);
    if (stream_of(instruction) != compute_stream) in_flight.insert(index);
  }
  expect_quiet();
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
}

}  // namespace keel
