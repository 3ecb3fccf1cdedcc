#include "plan/access.hpp"

namespace keel {

std::vector<Lifetime> lifetimes_of(Plan const& plan) {
  std::vector<Lifetime> lifetimes(plan.buffers.size());
  int const end = static_cast<int>(plan.instructions.size());
  for (int time = 0; time < end; ++time) {
    auto const* wait = std::get_if<Wait>(&plan.instructions[time].action);
    for_each_access(plan.instructions[wait != nullptr ? wait->instruction : time],
                    [&](Span const& span, bool) {
                      auto& lifetime = lifetimes[span.buffer];
                      if (lifetime.last < 0) lifetime.first = time;
                      lifetime.last = time;
                    });
  }
  for (std::size_t buffer = 0; buffer < lifetimes.size(); ++buffer) {
    if (plan.buffers[buffer].persistent) lifetimes[buffer] = {0, end - 1};
  }
  return lifetimes;
}

}  // namespace keel
