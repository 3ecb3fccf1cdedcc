#include "plan/rank/padded_rows.hpp"

#include "base/arithmetic.hpp"

namespace keel {
namespace {

constexpr std::int64_t cache_line = 64;  // in 16-bit elements

bool has_odd_rows(TensorType const& type) {
  return size_of(type.dtype) == 2 && type.leading > 0 &&
         std::ssize(type.shape) == type.leading + 1 && type.shape.back() > cache_line &&
         type.shape.back() % 8 != 0;
}

}  // namespace

void pad_rows(StepGraph const& step, std::vector<TensorRef>& refs) {
  auto const producers = step.producers();
  auto const loop_of = [&](TensorId tensor) {
    return producers[tensor] < 0 ? -1 : step.nodes[producers[tensor]].token_loop;
  };
  std::vector<bool> must_be_dense(refs.size(), false);
  for (auto const& transfer : step.transfers) must_be_dense[transfer.from] = true;
  for (auto const& node : step.nodes) {
    auto const* const op = node.as<work::Op>();
    bool const honours = op != nullptr && op->use->def->kernel.padded_rows && node.token_loop >= 0;
    for (auto const* const operands : {&node.inputs, &node.outputs}) {
      for (auto const tensor : *operands) {
        if (!honours || loop_of(tensor) != node.token_loop) must_be_dense[tensor] = true;
      }
    }
    // The sum so far may have to be copied into the output.
    if (node.accumulated_output >= 0)
      must_be_dense[node.inputs.back()] = must_be_dense[node.outputs[node.accumulated_output]] =
          true;
  }
  for (TensorId tensor = 0; tensor < std::ssize(refs); ++tensor) {
    auto& ref = refs[tensor];
    bool const can_pad =
        step.is_temporary(tensor) && loop_of(tensor) >= 0 && !must_be_dense[tensor];
    if (can_pad && has_odd_rows(ref.type))
      ref.row_stride = round_up(ref.type.shape.back(), cache_line);
  }
}

std::int64_t stored_bytes(TensorRef const& ref) {
  if (ref.row_stride == 0) return bytes(ref.type);
  return bytes(ref.type) / ref.type.shape.back() * ref.row_stride;
}

}  // namespace keel
