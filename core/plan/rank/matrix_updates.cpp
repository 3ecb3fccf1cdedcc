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
  ParameterRange const* part = nullptr;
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
  MatrixWriter(PlanBuilder& builder, ShardedJob const& sharded, Storage const& storage,
               std::function<StagedCall(int)> const& call_for)
      : builder_(builder), sharded_(sharded), storage_(storage), call_for_(call_for) {}

  void run(std::vector<ParameterRange const*> const& parts) {
    for (auto const* part : parts) {
      auto const has_same_updater = [&](Matrix const& other) {
        return bucket_of(*other.part).updater == bucket_of(*part).updater;
      };
      if (std::ranges::any_of(together_, has_same_updater)) finish();
      together_.push_back(collect(*part));
    }
    finish();
  }

 private:
  Bucket const& bucket_of(ParameterRange const& part) const {
    return sharded_.buckets.list[sharded_.buckets.bucket_of[part.parameter]];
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
  std::vector<Hop> send_to_updater(Operand held, ParameterRange const& part) {
    auto const& info = sharded_.policies[part.parameter].info;
    auto const& coord = storage_.coord;
    auto placements =
        sharded_.sharding.tensors[sharded_.job.graph.parameters[part.parameter].tensor];
    std::vector<Hop> hops;
    for (auto axis = static_cast<int>(placements.size()); axis-- > 0;) {
      if (!placements[axis].is_split()) continue;
      auto& hop =
          hops.emplace_back(Hop{{info.name + ":whole", axis, placements, placements}, held});
      hop.reshard.to[axis] = placements[axis] = Placement::replicated();
      auto const root = bucket_of(part).updater[axis];
      if (coord.coordinates[axis] == root) {
        auto const ref = part_of({DType::f32, info.shape}, box_of(info.shape, placements, coord));
        hop.larger = {builder_.temporary(hop.reshard.label, Part::buffers, bytes(ref.type)), ref};
      }
      emit_gather_to(root, builder_, hop.reshard, coord, hop.part, hop.larger);
      if (coord.coordinates[axis] != root) break;
      held = hop.larger;
    }
    return hops;
  }

  Matrix collect(ParameterRange const& part) {
    auto const& info = sharded_.policies[part.parameter].info;
    auto const ref = part_of({DType::f32, info.shape}, part.box);
    Matrix matrix{&part, {on_device(part.weight, info.name), ref}};
    matrix.hops = send_to_updater(matrix.weight, part);
    matrix.gradient = {part.gradient, ref};
    for (auto const& hop : send_to_updater(matrix.gradient, part)) matrix.gradient = hop.larger;
    return matrix;
  }

  void update(Matrix& matrix) {
    auto const& part = *matrix.part;
    auto const& policy = sharded_.policies[part.parameter];
    Shape const shape{policy.info.rows, policy.info.columns};
    auto const& weight = matrix.hops.empty() ? matrix.weight : matrix.hops.back().larger;
    auto call = call_for_(part.parameter);
    call.inputs[0] = shaped(matrix.gradient.span, DType::f32, shape);
    call.outputs = {shaped(weight.span, DType::f32, shape)};
    for (std::size_t index = 0; index < part.slots.size(); ++index) {
      auto const& slot = policy.slots[index];
      matrix.slots.push_back(on_device(part.slots[index], policy.info.name + ":" + slot.name));
      call.outputs.push_back(
          shaped(matrix.slots.back(), slot.dtype, slot.shape.empty() ? shape : slot.shape));
      call.outputs.back().ref.type.encoding = slot.encoding;
    }
    if (part.rounded && matrix.hops.empty())
      call.outputs.push_back(shaped(*part.rounded, policy.format.word, shape));
    builder_.call(make_signature(call.signature, call.inputs, call.outputs), call.inputs,
                  call.outputs, call.scratch_bytes);
  }

  void hand_back(Matrix const& matrix) {
    for (auto hop = matrix.hops.rbegin(); hop != matrix.hops.rend(); ++hop) {
      auto const& [label, axis, split, whole] = hop->reshard;
      emit_scatter_from(bucket_of(*matrix.part).updater[axis], builder_,
                        {label, axis, whole, split}, storage_.coord, hop->larger, hop->part);
    }
  }

  void keep(Matrix const& matrix) {
    auto const& part = *matrix.part;
    auto const& policy = sharded_.policies[part.parameter];
    if (part.rounded && !matrix.hops.empty()) {
      builder_.call(step_kernels::convert, policy.info.name + ":round",
                    {flat(matrix.weight.span, DType::f32)},
                    {flat(*part.rounded, policy.format.word)});
    }
    write_back(matrix.weight.span, part.weight);
    for (std::size_t index = 0; index < matrix.slots.size(); ++index)
      write_back(matrix.slots[index], part.slots[index]);
  }

  void finish() {
    if (together_.empty()) return;
    // MPI sends nothing during a kernel, and the others need their parts in order to begin.
    if (std::ranges::any_of(together_, [](Matrix const& matrix) { return !matrix.hops.empty(); }))
      builder_.wait_for_all();
    for (auto& matrix : together_) {
      if (bucket_of(*matrix.part).is_updated_at(storage_.coord)) update(matrix);
    }
    for (auto const& matrix : together_) hand_back(matrix);
    // The last matrices' state had these ones' update to leave in.
    builder_.wait_for_all();
    for (auto const& matrix : together_) keep(matrix);
    together_.clear();
  }

  PlanBuilder& builder_;
  ShardedJob const& sharded_;
  Storage const& storage_;
  std::function<StagedCall(int)> const& call_for_;
  std::vector<Matrix> together_;  // each for another rank to update
};

}  // namespace

void emit_matrix_updates(PlanBuilder& builder, ShardedJob const& sharded, Storage const& storage,
                         std::vector<ParameterRange const*> parts,
                         std::function<StagedCall(int)> const& call_for) {
  // The order in which they were shared out, which puts matrices of one size together.
  std::ranges::stable_sort(parts, std::greater{}, [&](ParameterRange const* part) {
    return elements(sharded.policies[part->parameter].info.shape);
  });
  MatrixWriter(builder, sharded, storage, call_for).run(parts);
}

}  // namespace keel
