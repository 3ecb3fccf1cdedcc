#include "run/train/instructions.hpp"

#include <fmt/core.h>

#include <set>

#include "base/suggest.hpp"
#include "base/values.hpp"
#include "device/runtime.hpp"
#include "kernels/gemm.hpp"
#include "run/messages.hpp"

namespace keel {

std::string instructions_in_use(Spec const& spec, World const& world) {
  auto mine = describe_products(spec.train.precision);
  if (auto const target = this_target(); target.kind == Target::Kind::cuda)
    mine += fmt::format(" on sm_{}", target.architecture);
  auto const all = world.all_gather(mine);
  std::set const distinct(all.begin(), all.end());
  auto listed = listing(std::vector(distinct.begin(), distinct.end()), "and");
  if (distinct.size() == 1 || !spec.train.same_bits) return listed;
  throw InputError(spec.resolved["train"]["same_bits"].position(),
                   fmt::format("train.same_bits cannot hold, since the ranks multiply with {}. Run "
                               "on machines of one kind.",
                               listed));
}

void compare_instructions(Value const& job, Spec const& spec, World const& world) {
  auto const now = instructions_in_use(spec, world);
  auto const& before = job["instructions"];
  if (before.is_null() || before == Value(now)) return;
  warn(world, fmt::format("this run has multiplied with {} so far, and goes on with {}. It rounds "
                          "differently from here, so its bits will not be an unbroken run's.",
                          unquoted_text(before), now));
}

}  // namespace keel
