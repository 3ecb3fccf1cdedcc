#include "plan/rank/joined_slices.hpp"

namespace keel {
namespace {

bool follows(Span later, Span earlier) {
  return later.buffer == earlier.buffer && later.offset == earlier.offset + earlier.bytes;
}

}  // namespace

std::vector<Slice> slices_to_update(BucketMemory const& memory, Design const& design) {
  auto const continues = [&](Slice const& last, Slice const& next) {
    auto const& policy = design.policies[next.parameter];
    bool const is_elementwise = policy.optimizer->elementwise && policy.optimizer->scalars == 0;
    return design.job.target.kind == Target::Kind::cuda && is_elementwise &&
           follows(next.gradient, last.gradient) &&
           policy.attrs == design.policies[last.parameter].attrs;
  };
  std::vector<Slice> joined;
  for (auto const& next : memory.slices) {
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

std::vector<Piece> gradients_to_measure(Program const& program, Target const& target) {
  std::vector<Piece> joined;
  for (auto const& piece : program.gradients) {
    if (!piece.owner) continue;
    if (target.kind == Target::Kind::cuda && !joined.empty() &&
        follows(piece.span, joined.back().span)) {
      joined.back().span.bytes += piece.span.bytes;
    } else {
      joined.push_back(piece);
    }
  }
  return joined;
}

}  // namespace keel
