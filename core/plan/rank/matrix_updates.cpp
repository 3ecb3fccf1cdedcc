#include "plan/rank/matrix_updates.hpp"

#include <algorithm>

#include "plan/rank/reshard.hpp"
#include "plan/step_kernels.hpp"

namespace keel {
namespace {

/// One step of a part's way to the rank that updates the matrix.
struct Hop {
  Reshard reshard;
  Operand part;
  Operand larger;  // without memory, if this rank is not the one
};

struct Matrix {
  Slice const* slice = nullptr;
  Operand weight;  // this rank's part, on the device
  std::vector<Hop> hops = {};
  Operand gradient = {};         // whole, on the rank that updates it
  std::vector<Span> slots = {};  // on the device
};

Operand shaped(Span span, DType dtype, Shape const& shape) {
  return {span, part_of({dtype, shape}, {Shape(shape.size(), 0), shape})};
}

class MatrixWriter {
 public:
  MatrixWriter(PlanBuilder& builder, Design const& design, Storage const& storage,
               std::function<StagedCall(int)> const& call_for)
      : builder_(builder), design_(design), storage_(storage), call_for_(call_for) {}

  void run(std::vector<Slice const*> const& slices) {
    for (auto const* slice : slices) {
      auto const has_same_updater = [&](Matrix const& other) {
        return bucket_of(*other.slice).updater == bucket_of(*slice).updater;
      };
      if (std::ranges::any_of(together_, has_same_updater)) finish();
      together_.push_back(collect(*slice));
    }
    finish();
  }

 private:
  Bucket const& bucket_of(Slice const& slice) const {
    return design_.buckets.list[design_.buckets.bucket_of[slice.parameter]];
  }

  Span on_device(Span span, std::string const& name) {
    if (builder_.space_of(span) == Space::device) return span;
    auto const copy = builder_.temporary(name, Part::buffers, span.bytes);
    builder_.add(Copy{span, copy, true});
    return copy;
  }

  void write_back(Span copy, Span home) {
    if (copy.buffer != home.buffer) builder_.add(Copy{copy, home, true});
  }

  /// Over the axes that split the parameter, the innermost first, for as far as this rank is on
  /// the way.
  std::vector<Hop> send_to_updater(Operand part, Slice const& slice) {
    auto const& info = design_.policies[slice.parameter].info;
    auto const& seat = storage_.seat;
    auto placements =
        design_.sharding.tensors[design_.job.graph.parameters[slice.parameter].tensor];
    std::vector<Hop> hops;
    for (auto axis = static_cast<int>(placements.size()); axis-- > 0;) {
      if (!placements[axis].is_split()) continue;
      auto& hop =
          hops.emplace_back(Hop{{info.name + ":whole", axis, placements, placements}, part});
      hop.reshard.to[axis] = placements[axis] = Placement::replicated();
      auto const root = bucket_of(slice).updater[axis];
      if (seat.coordinates[axis] == root) {
        auto const ref = part_of({DType::f32, info.shape}, window_of(info.shape, placements, seat));
        hop.larger = {builder_.temporary(hop.reshard.label, Part::buffers, bytes(ref.type)), ref};
      }
      emit_gather_to(root, builder_, hop.reshard, seat, hop.part, hop.larger);
      if (seat.coordinates[axis] != root) break;
      part = hop.larger;
    }
    return hops;
  }

  Matrix collect(Slice const& slice) {
    auto const& info = design_.policies[slice.parameter].info;
    auto const ref = part_of({DType::f32, info.shape}, slice.window);
    Matrix matrix{&slice, {on_device(slice.weight, info.name), ref}};
    matrix.hops = send_to_updater(matrix.weight, slice);
    matrix.gradient = {slice.gradient, ref};
    for (auto const& hop : send_to_updater(matrix.gradient, slice)) matrix.gradient = hop.larger;
    return matrix;
  }

  void update(Matrix& matrix) {
    auto const& slice = *matrix.slice;
    auto const& policy = design_.policies[slice.parameter];
    Shape const shape{policy.info.rows, policy.info.columns};
    auto const& weight = matrix.hops.empty() ? matrix.weight : matrix.hops.back().larger;
    auto call = call_for_(slice.parameter);
    call.inputs[0] = shaped(matrix.gradient.span, DType::f32, shape);
    call.outputs = {shaped(weight.span, DType::f32, shape)};
    for (std::size_t index = 0; index < slice.slots.size(); ++index) {
      auto const& slot = policy.slots[index];
      matrix.slots.push_back(on_device(slice.slots[index], policy.info.name + ":" + slot.name));
      call.outputs.push_back(
          shaped(matrix.slots.back(), slot.dtype, slot.shape.empty() ? shape : slot.shape));
    }
    if (slice.rounded && matrix.hops.empty())
      call.outputs.push_back(shaped(*slice.rounded, design_.job.precision, shape));
    builder_.call(make_signature(call.signature, call.inputs, call.outputs), call.inputs,
                  call.outputs, call.scratch_bytes);
  }

  void hand_back(Matrix const& matrix) {
    for (auto hop = matrix.hops.rbegin(); hop != matrix.hops.rend(); ++hop) {
      auto const& [label, axis, split, whole] = hop->reshard;
      emit_scatter_from(bucket_of(*matrix.slice).updater[axis], builder_,
                        {label, axis, whole, split}, storage_.seat, hop->larger, hop->part);
    }
  }

  void keep(Matrix const& matrix) {
    auto const& slice = *matrix.slice;
    if (slice.rounded && !matrix.hops.empty()) {
      builder_.call(step_kernels::convert, design_.policies[slice.parameter].info.name + ":round",
                    {flat(matrix.weight.span, DType::f32)},
                    {flat(*slice.rounded, design_.job.precision)});
    }
    write_back(matrix.weight.span, slice.weight);
    for (std::size_t index = 0; index < matrix.slots.size(); ++index)
      write_back(matrix.slots[index], slice.slots[index]);
  }

  void finish() {
    if (together_.empty()) return;
    // MPI sends nothing during a kernel, and the others need their parts in order to begin.
    if (std::ranges::any_of(together_, [](Matrix const& matrix) { return !matrix.hops.empty(); }))
      builder_.wait_for_all();
    for (auto& matrix : together_) {
      if (bucket_of(*matrix.slice).is_updated_at(storage_.seat)) update(matrix);
    }
    for (auto const& matrix : together_) hand_back(matrix);
    // The last matrices' state had these ones' update to leave in.
    builder_.wait_for_all();
    for (auto const& matrix : together_) keep(matrix);
    together_.clear();
  }

  PlanBuilder& builder_;
  Design const& design_;
  Storage const& storage_;
  std::function<StagedCall(int)> const& call_for_;
  std::vector<Matrix> together_;  // each for another rank to update
};

}  // namespace

void emit_matrix_updates(PlanBuilder& builder, Design const& design, Storage const& storage,
                         std::vector<Slice const*> slices,
                         std::function<StagedCall(int)> const& call_for) {
  // The order in which they were shared out, which puts matrices of one size together.
  std::ranges::stable_sort(slices, std::greater{}, [&](Slice const* slice) {
    return elements(design.policies[slice->parameter].info.shape);
  });
  MatrixWriter(builder, design, storage, call_for).run(slices);
}

}  // namespace keel
