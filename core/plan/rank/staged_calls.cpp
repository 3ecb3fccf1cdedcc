#include "plan/rank/staged_calls.hpp"

namespace keel {
namespace {

/// Points the operands that lie elsewhere into `staging`, and starts their copies.
StagedCall copy_in(PlanBuilder& builder, StagedCall call, Span staging) {
  auto next = staging.offset;
  for (auto* const operands : {&call.inputs, &call.outputs}) {
    for (auto& operand : *operands) {
      if (operand.span.bytes == 0 || builder.space_of(operand.span) == builder.space_of(staging))
        continue;
      Span const staged{staging.buffer, next, operand.span.bytes};
      builder.add(Copy{operand.span, staged, true});
      operand.span = staged;
      next += aligned(staged.bytes);
    }
  }
  return call;
}

}  // namespace

void emit_staged(PlanBuilder& builder, std::vector<StagedCall> const& calls,
                 std::int64_t staging_bytes, Span step_state) {
  if (calls.empty()) return;
  auto const space = calls.front().signature.on_host ? Space::host : Space::device;
  if (space == Space::host) {
    auto const copy = builder.temporary("step state", Part::buffers, step_state.bytes, space);
    builder.add(Copy{step_state, copy});
    step_state = copy;
  }
  // One buffer, so that its lifetime and size are the same whichever slices a rank has.
  auto const ring = builder.temporary("optimizer staging", Part::buffers, 3 * staging_bytes, space);
  auto const place = [&](std::size_t call) {
    return Span{ring.buffer, static_cast<std::int64_t>(call % 3) * staging_bytes, staging_bytes};
  };

  auto next = copy_in(builder, calls[0], place(0));
  for (std::size_t index = 0; index < calls.size(); ++index) {
    auto const call = std::move(next);
    next = index + 1 < calls.size() ? copy_in(builder, calls[index + 1], place(index + 1))
                                    : StagedCall{};
    builder.call(make_signature(call.signature, call.inputs, call.outputs), call.inputs,
                 call.outputs, call.scratch_bytes, step_state);
    for (std::size_t output = 0; output < call.outputs.size(); ++output) {
      auto const staged = call.outputs[output].span;
      if (staged.buffer == ring.buffer)
        builder.add(Copy{staged, calls[index].outputs[output].span, true});
    }
  }
  builder.wait_for_all();
}

}  // namespace keel
