#include "plan/rank/joined_ranges.hpp"

namespace keel {
namespace {

bool follows(Span later, Span earlier) {
  return later.buffer == earlier.buffer && later.offset == earlier.offset + earlier.bytes;
}

}  // namespace

std::vector<ParameterRange> ranges_to_update(BucketMemory const& memory,
                                             ShardedJob const& sharded) {
  auto const continues = [&](ParameterRange const& last, ParameterRange const& next) {
    auto const& policy = sharded.policies[next.parameter];
    bool const is_elementwise = policy.optimizer->elementwise && policy.optimizer->scalars == 0;
    return sharded.job.target.kind == Target::Kind::cuda && is_elementwise &&
           follows(next.gradient, last.gradient) &&
           policy.attrs == sharded.policies[last.parameter].attrs;
  };
  std::vector<ParameterRange> joined;
  for (auto const& next : memory.parts) {
    if (joined.empty() || !continues(joined.back(), next)) {
      joined.push_back(next);
      continue;
    }
    auto& last = joined.back();
    last.count += next.count;
    last.weight.bytes += next.weight.bytes;
    last.gradient.bytes += next.gradient.bytes;
    if (last.rounded && next.rounded) last.rounded->bytes += next.rounded->bytes;
    for (std::size_t slot = 0; slot < last.slots.size(); ++slot)
      last.slots[slot].bytes += next.slots[slot].bytes;
  }
  return joined;
}

std::vector<Shard> gradients_to_measure(Program const& program, Target const& target) {
  std::vector<Shard> joined;
  for (auto const& shard : program.gradients) {
    if (!shard.owner) continue;
    if (target.kind == Target::Kind::cuda && !joined.empty() &&
        follows(shard.span, joined.back().span)) {
      joined.back().span.bytes += shard.span.bytes;
    } else {
      joined.push_back(shard);
    }
  }
  return joined;
}

}  // namespace keel
