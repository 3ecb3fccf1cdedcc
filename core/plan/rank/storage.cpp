#include "plan/rank/storage.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "graph/measures.hpp"
#include "graph/queries.hpp"

namespace keel {
namespace {

Span reserve(Storage& storage, std::string name, Space space, Part part, std::int64_t bytes) {
  storage.buffers.push_back({std::move(name), space, part, bytes, true});
  return {static_cast<int>(storage.buffers.size()) - 1, 0, bytes};
}

/// Whether this rank comes first on all axes that `shared` picks, the stages aside.
template <class Picks>
bool is_first_on(Design const& design, Seat const& seat, Picks const& shared) {
  for (int axis = 0; axis < std::ssize(seat.coordinates); ++axis) {
    if (axis != design.arrangement.stage_axis && seat.coordinates[axis] != 0 && shared(axis))
      return false;
  }
  return true;
}

class BucketBuilder {
 public:
  BucketBuilder(Design const& design, Storage& storage, int index)
      : design_(design),
        storage_(storage),
        bucket_(design.buckets.list[index]),
        policy_(design.policies[bucket_.parameters[0]]),
        precision_(design.job.precision) {
    memory_.bucket = index;
    memory_.layout = lay_out(bucket_, design.job.graph, design.sharding, storage.seat);
    memory_.owner =
        storage.stage == bucket_.stages[0] && is_first_on(design, storage.seat, [&](int axis) {
          return bucket_.replicated[axis] && std::ranges::count(bucket_.shard_axes, axis) == 0;
        });
  }

  BucketMemory build() && {
    auto const& sharing = design_.arrangement.storage;
    memory_.weight_range = whole_or_range("weights", Part::parameters, precision_,
                                          sharing.shard_parameters, memory_.weights);
    master_ = memory_.weight_range;
    if (!bucket_.frozen) reserve_training_state();
    for (std::size_t member = 0; member < bucket_.parameters.size(); ++member) add_slice(member);
    return std::move(memory_);
  }

 private:
  Span flat(std::string const& what, Space space, Part part, DType dtype, std::int64_t count) {
    return reserve(storage_, fmt::format("bucket {} {}", memory_.bucket, what), space, part,
                   count * size_of(dtype));
  }

  Span whole_or_range(std::string const& what, Part part, DType dtype, bool range_only,
                      std::optional<Span>& whole) {
    auto const& layout = memory_.layout;
    if (!layout.cuts.empty() && range_only)
      return flat(what, Space::device, part, dtype, layout.count);
    auto const all = flat(what, Space::device, part, dtype, layout.size);
    whole = all;
    return subspan(all, dtype, layout.begin, layout.count);
  }

  void reserve_training_state() {
    auto const count = memory_.layout.count;
    memory_.gradient_range =
        whole_or_range("gradients", Part::gradients, DType::f32,
                       design_.arrangement.storage.shard_gradients, memory_.gradients);
    if (precision_ != DType::f32) {
      master_ = flat("masters", bucket_.state_space, Part::optimizer_state, DType::f32, count);
    }
    if (!bucket_.is_updated_at(storage_.seat)) return;
    if (auto const scalars = policy_.optimizer->scalars; scalars > 0) {
      scalars_ = flat("scalars", Space::device, Part::optimizer_state, DType::f64,
                      scalars * std::ssize(bucket_.parameters));
    }
    for (auto const& slot : policy_.slots) {
      slots_.push_back(flat(slot.name, bucket_.state_space, Part::optimizer_state, slot.dtype,
                            slot_elements(policy_, slot, count)));
    }
  }

  void add_slice(std::size_t member) {
    auto const& layout = memory_.layout;
    auto const offset = layout.offsets[member];
    auto const begin = std::max(offset, layout.begin);
    auto const end =
        std::min(offset + elements(layout.windows[member].shape), layout.begin + layout.count);
    if (begin >= end) return;

    Slice slice{bucket_.parameters[member], layout.windows[member], begin - offset, end - begin};
    auto const cut = [&](Span range, DType dtype) {
      return subspan(range, dtype, begin - layout.begin, slice.count);
    };
    slice.weight = cut(master_, bucket_.frozen ? precision_ : DType::f32);
    if (!bucket_.frozen) {
      slice.gradient = cut(memory_.gradient_range, DType::f32);
      if (precision_ != DType::f32) slice.rounded = cut(memory_.weight_range, precision_);
      if (std::int64_t const scalars = policy_.optimizer->scalars; scalars > 0) {
        slice.scalars =
            subspan(scalars_, DType::f64, scalars * static_cast<std::int64_t>(member), scalars);
      }
      for (std::size_t slot = 0; slot < slots_.size(); ++slot) {
        slice.slots.push_back(
            policy_.whole_matrix() ? slots_[slot] : cut(slots_[slot], policy_.slots[slot].dtype));
      }
    }
    publish(slice);
    memory_.slices.push_back(std::move(slice));
  }

  /// Every rank with a part of the parameter keeps them, and that with its first element owns them.
  void publish_scalars(Slice const& slice) {
    auto const& offset = slice.window.offset;
    bool const is_first = slice.begin == 0 && std::ranges::count(offset, 0) == std::ssize(offset);
    Shape const shape = {policy_.optimizer->scalars};
    storage_.program.state.push_back({.parameter = slice.parameter,
                                      .slot = policy_.optimizer->name + ".scalars",
                                      .whole = shape,
                                      .window = {{0}, shape},
                                      .count = shape[0],
                                      .dtype = DType::f64,
                                      .span = slice.scalars,
                                      .owner = memory_.owner && is_first});
  }

  void publish(Slice const& slice) {
    auto const& whole = design_.policies[slice.parameter].info.shape;
    auto const piece = [&](DType dtype, Span span) {
      return Piece{slice.parameter, "",    whole, slice.window, slice.begin,
                   slice.count,     dtype, span,  std::nullopt, memory_.owner};
    };
    auto& program = storage_.program;
    program.state.push_back(piece(bucket_.frozen ? precision_ : DType::f32, slice.weight));
    program.state.back().rounded = slice.rounded;
    program.state.back().frozen = bucket_.frozen;
    if (bucket_.frozen) return;

    program.gradients.push_back(piece(DType::f32, slice.gradient));
    if (slice.scalars.bytes > 0) publish_scalars(slice);
    for (std::size_t index = 0; index < slice.slots.size(); ++index) {
      auto const& slot = policy_.slots[index];
      auto& state = program.state.emplace_back(piece(slot.dtype, slice.slots[index]));
      state.slot = policy_.optimizer->name + "." + slot.name;
      state.evaluated = slot.name == policy_.optimizer->evaluated_slot;
      if (!policy_.whole_matrix()) continue;
      // The rank that updates the matrix keeps all of its state.
      if (!slot.shape.empty()) state.whole = slot.shape;
      state.window = {Shape(state.whole.size(), 0), state.whole};
      state.count = elements(state.whole);
    }
  }

  Design const& design_;
  Storage& storage_;
  Bucket const& bucket_;
  ParameterPolicy const& policy_;
  DType precision_;
  BucketMemory memory_;
  Span master_;
  Span scalars_;
  std::vector<Span> slots_;
};

void reserve_examples(Design const& design, Storage& storage) {
  auto const& job = design.job;
  auto& program = storage.program;
  auto const examples = window_of({job.batching.all_ranks}, design.sharding.fed, storage.seat);
  program.first_example = examples.offset[0];
  program.examples_here = examples.shape[0];
  program.micro_batches = job.batching.micro_batches;
  program.counts_examples = storage.stage == 0 && is_first_on(design, storage.seat, [&](int axis) {
                              return !design.sharding.fed[axis].is_split();
                            });

  auto const rows = [&](TensorId tensor, DType dtype) {
    auto const& [name, type] = job.graph.tensors[tensor];
    auto const row_bytes = elements(type.shape) / job.batching.all_ranks * size_of(dtype);
    auto const bytes = row_bytes * program.examples_here * program.micro_batches;
    return HostRows{reserve(storage, name, Space::host, Part::buffers, bytes), dtype, row_bytes};
  };
  for (auto const& input : job.graph.inputs) {
    auto const dtype = job.graph.tensors[input.tensor].type.dtype;
    program.inputs.push_back(rows(input.tensor, dtype));
    bool const returns =
        input.wants_gradient && job.purpose == Purpose::train && storage.stage == 0;
    program.input_gradients.push_back(returns ? std::optional(rows(input.tensor, dtype))
                                              : std::nullopt);
  }
  if (job.purpose != Purpose::predict || job.graph.logits < 0) return;
  auto const producer = std::max(0, producers_of(job.graph)[job.graph.logits]);
  if (design.arrangement.stage_of_chunk(design.arrangement.chunk_of_node[producer]) ==
      storage.stage) {
    program.logits = rows(job.graph.logits, DType::f32);
  }
}

void reserve_fixtures(Design const& design, Storage& storage) {
  auto& program = storage.program;
  program.precision = design.job.precision;
  program.step_state =
      reserve(storage, "step state", Space::device, Part::buffers, sizeof(StepState));
  auto const totals = (2 * std::ssize(all_means(design.job.graph)) + 1) * size_of(DType::f64);
  program.totals = reserve(storage, "totals", Space::device, Part::buffers, totals);
  if (!has_one_count(design.job.graph)) {
    program.counts = reserve(storage, "counts", Space::device, Part::buffers, totals);
  }
  for (auto const& axis : design.job.mesh.axes) {
    program.collective_staging.push_back(axis.degree == 1 ? Span{}
                                                          : reserve(storage, axis.name + " staging",
                                                                    Space::device, Part::buffers,
                                                                    collective_staging_bytes));
  }
  program.transfer_staging =
      reserve(storage, "transfer staging", Space::host, Part::buffers, transfer_staging_bytes);
}

/// Frozen weights are saved once, and need no place in it. Padding is counted, so that the ranks
/// that share a bucket stay alike.
void reserve_snapshot(Design const& design, Storage& storage) {
  std::int64_t bytes = 0;
  for (auto const& memory : storage.buckets) {
    auto const& bucket = design.buckets.list[memory.bucket];
    if (!memory.owner || bucket.frozen) continue;
    auto const& policy = design.policies[bucket.parameters[0]];
    bytes += memory.layout.count * size_of(DType::f32);
    bytes += std::ssize(bucket.parameters) * policy.optimizer->scalars * size_of(DType::f64);
    for (auto const& slot : policy.slots) {
      bytes += slot_elements(policy, slot, memory.layout.count) * size_of(slot.dtype);
    }
  }
  storage.program.snapshot =
      reserve(storage, "checkpoint snapshot", Space::host, Part::buffers, bytes);
}

}  // namespace

Span subspan(Span span, DType dtype, std::int64_t first, std::int64_t count) {
  span.offset += first * size_of(dtype);
  span.bytes = count * size_of(dtype);
  return span;
}

Storage make_storage(Design const& design, Seat const& seat) {
  Storage storage{seat, design.arrangement.stage_at(seat.coordinates)};
  reserve_fixtures(design, storage);
  reserve_examples(design, storage);
  for (int index = 0; index < std::ssize(design.buckets.list); ++index) {
    auto const& stages = design.buckets.list[index].stages;
    bool const held = std::count(stages.begin(), stages.end(), storage.stage) > 0;
    storage.position_of.push_back(held ? static_cast<int>(storage.buckets.size()) : -1);
    if (held) storage.buckets.push_back(BucketBuilder(design, storage, index).build());
  }
  if (design.job.snapshot) reserve_snapshot(design, storage);
  return storage;
}

}  // namespace keel
