#include "plan/rank/plan_builder.hpp"

#include <algorithm>
#include <tuple>

#include "plan/access.hpp"

namespace keel {

Operand flat(Span span, DType dtype) {
  Shape const shape{span.bytes / size_of(dtype)};
  return {span, {nullptr, {dtype, shape}, {0}, shape}};
}

std::shared_ptr<Signature const> make_signature(Signature signature,
                                                std::vector<Operand> const& inputs,
                                                std::vector<Operand> const& outputs) {
  signature.inputs.reserve(inputs.size());
  signature.outputs.reserve(outputs.size());
  for (auto const& input : inputs) signature.inputs.push_back(input.ref);
  for (auto const& output : outputs) signature.outputs.push_back(output.ref);
  return std::make_shared<Signature const>(std::move(signature));
}

PlanBuilder::PlanBuilder(Storage const& storage)
    : plan_{.buffers = storage.buffers},
      state_(storage.program.step_state),
      pending_(storage.buffers.size()) {}

Span PlanBuilder::temporary(std::string name, Part part, std::int64_t bytes, Space space) {
  plan_.buffers.push_back({std::move(name), space, part, bytes});
  pending_.emplace_back();
  return {static_cast<int>(plan_.buffers.size()) - 1, 0, bytes};
}

Span PlanBuilder::temporary_like(Span like, std::string name, Part part, std::int64_t bytes) {
  auto span = temporary(std::move(name), part, bytes);
  span.extent = like.extent;
  return span;
}

int PlanBuilder::add_extent(PlannedExtent const& extent) {
  auto const fields = [](PlannedExtent const& e) {
    return std::tie(e.follows, e.bound, e.first, e.parts);
  };
  auto& all = plan_.extents;
  auto const index =
      std::find_if(all.begin(), all.end(),
                   [&](PlannedExtent const& other) { return fields(other) == fields(extent); }) -
      all.begin();
  if (index == std::ssize(all)) all.push_back(extent);
  return static_cast<int>(index);
}

int PlanBuilder::add(decltype(Instruction::action) action) {
  Instruction instruction{std::move(action), micro_batch_, round_};
  auto const stream = stream_of(instruction);
  for_each_access(instruction, [&](Span const& span, bool writes) {
    auto& pending = pending_[span.buffer];
    for (auto const& other : pending) {
      bool const overlaps = span.offset < other.span.offset + other.span.bytes &&
                            other.span.offset < span.offset + span.bytes;
      if (overlaps && other.stream != stream && (writes || other.writes)) wait(other.instruction);
    }
    std::erase_if(pending,
                  [&](Pending const& other) { return !in_flight_.contains(other.instruction); });
  });
  auto const index = size();
  if (stream != compute_stream) {
    in_flight_.insert(index);
    for_each_access(instruction, [&](Span const& span, bool writes) {
      pending_[span.buffer].push_back({index, stream, span, writes});
    });
  }
  plan_.instructions.push_back(std::move(instruction));
  return index;
}

void PlanBuilder::call(std::shared_ptr<Signature const> signature,
                       std::vector<Operand> const& inputs, std::vector<Operand> const& outputs,
                       std::int64_t scratch_bytes, Span state) {
  Call call{.state = state.bytes > 0 ? state : state_};
  if (scratch_bytes > 0) {
    call.scratch = temporary(signature->label, Part::scratch, scratch_bytes, space_of(call.state));
  }
  call.signature = std::move(signature);
  call.inputs.reserve(inputs.size());
  call.outputs.reserve(outputs.size());
  for (auto const& input : inputs) call.inputs.push_back(input.span);
  for (auto const& output : outputs) {
    if (output.ref.accumulate) call.accumulate |= 1U << call.outputs.size();
    call.outputs.push_back(output.span);
  }
  add(std::move(call));
}

void PlanBuilder::call(char const* kernel, std::string label, std::vector<Operand> const& inputs,
                       std::vector<Operand> const& outputs, std::int64_t scratch_bytes) {
  call(make_signature({std::move(label), kernel}, inputs, outputs), inputs, outputs, scratch_bytes);
}

void PlanBuilder::wait(int instruction) {
  if (in_flight_.erase(instruction) > 0)
    plan_.instructions.push_back({Wait{instruction}, micro_batch_});
}

void PlanBuilder::wait_for_all() {
  while (!in_flight_.empty()) wait(*in_flight_.begin());
}

Plan PlanBuilder::finish() && {
  wait_for_all();
  return std::move(plan_);
}

}  // namespace keel
