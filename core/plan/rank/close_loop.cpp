#include "plan/rank/close_loop.hpp"

#include <algorithm>
#include <optional>
#include <tuple>

#include "plan/access.hpp"
#include "plan/describe.hpp"

namespace keel {
namespace {

/// A buffer, or an instruction from its start to its wait.
struct Crossing {
  int index = 0;
  Lifetime lifetime;
  std::tuple<int, std::string, int, std::int64_t> identity;  // micro-batch, name, place and size
};

class Pairing {
 public:
  explicit Pairing(Plan const& plan) : plan_(plan) {}

  bool concerns(Lifetime lifetime) const {
    return crosses(lifetime, plan_.loop.begin) != crosses(lifetime, plan_.loop.end);
  }

  /// `place` is a memory space or a stream.
  void add(int index, Lifetime lifetime, std::string name, int place, std::int64_t bytes = 0) {
    bool const leaves = crosses(lifetime, plan_.loop.end);
    auto const micro_batch =
        plan_.instructions[lifetime.first].micro_batch - (leaves ? plan_.loop.stride : 0);
    (leaves ? leaving_ : entering_)
        .push_back({index, lifetime, {micro_batch, std::move(name), place, bytes}});
  }

  std::optional<std::vector<Carried>> pairs() && {
    if (entering_.size() != leaving_.size()) return std::nullopt;
    std::ranges::stable_sort(entering_, {}, &Crossing::identity);
    std::ranges::stable_sort(leaving_, {}, &Crossing::identity);
    std::vector<Carried> pairs;
    for (std::size_t i = 0; i < entering_.size(); ++i) {
      auto const& before = entering_[i];
      auto const& after = leaving_[i];
      if (before.identity != after.identity || before.lifetime.last >= after.lifetime.first)
        return std::nullopt;
      pairs.push_back({before.index, after.index});
    }
    return pairs;
  }

 private:
  static bool crosses(Lifetime lifetime, int at) {
    return lifetime.first < at && at <= lifetime.last;
  }

  Plan const& plan_;
  std::vector<Crossing> entering_;
  std::vector<Crossing> leaving_;
};

}  // namespace

bool close_loop(Plan& plan) {
  Pairing buffers(plan);
  auto const lifetimes = lifetimes_of(plan);
  for (int index = 0; index < std::ssize(lifetimes); ++index) {
    auto const& buffer = plan.buffers[index];
    if (buffer.persistent || !buffers.concerns(lifetimes[index])) continue;
    buffers.add(index, lifetimes[index], buffer.name, static_cast<int>(buffer.space), buffer.bytes);
  }
  Pairing flights(plan);
  for (int index = 0; index < std::ssize(plan.instructions); ++index) {
    auto const* wait = std::get_if<Wait>(&plan.instructions[index].action);
    if (wait == nullptr || !flights.concerns({wait->instruction, index})) continue;
    auto const& started = plan.instructions[wait->instruction];
    flights.add(wait->instruction, {wait->instruction, index}, describe(started),
                stream_of(started));
  }

  auto carried_buffers = std::move(buffers).pairs();
  auto carried_flights = std::move(flights).pairs();
  if (!carried_buffers || !carried_flights) return false;
  plan.loop.buffers = std::move(*carried_buffers);
  plan.loop.instructions = std::move(*carried_flights);
  return true;
}

}  // namespace keel
