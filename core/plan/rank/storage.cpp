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
bool is_first_on(ShardedJob const& sharded, MeshCoord const& coord, Picks const& shared) {
  for (int axis = 0; axis < std::ssize(coord.coordinates); ++axis) {
    if (axis != sharded.mesh_layout.stage_axis && coord.coordinates[axis] != 0 && shared(axis))
      return false;
  }
  return true;
}

class BucketBuilder {
 public:
  BucketBuilder(ShardedJob const& sharded, Storage& storage, int index)
      : sharded_(sharded),
        storage_(storage),
        bucket_(sharded.buckets.list[index]),
        policy_(sharded.policies[bucket_.parameters[0]]) {
    memory_.bucket = index;
    memory_.layout = lay_out(bucket_, sharded.job.graph, sharded.sharding, storage.coord);
    memory_.owner =
        storage.stage == bucket_.stages[0] && is_first_on(sharded, storage.coord, [&](int axis) {
          return bucket_.replicated[axis] && std::ranges::count(bucket_.shard_axes, axis) == 0;
        });
  }

  BucketMemory build() && {
    auto const& sharing = sharded_.mesh_layout.storage;
    memory_.weight_range = whole_or_range("weights", Part::parameters, policy_.format,
                                          sharing.shard_parameters, memory_.weights);
    master_ = memory_.weight_range;
    if (!bucket_.frozen) reserve_training_state();
    for (std::size_t member = 0; member < bucket_.parameters.size(); ++member) add_range(member);
    return std::move(memory_);
  }

 private:
  Span flat(std::string const& what, Space space, Part part, std::int64_t bytes) {
    return reserve(storage_, fmt::format("bucket {} {}", memory_.bucket, what), space, part, bytes);
  }

  Span whole_or_range(std::string const& what, Part part, Format format, bool range_only,
                      std::optional<Span>& whole) {
    auto const& layout = memory_.layout;
    if (!layout.cuts.empty() && range_only)
      return flat(what, Space::device, part, format.bytes(layout.count));
    whole = flat(what, Space::device, part, format.bytes(layout.size));
    return subspan(*whole, format, layout.begin, layout.count);
  }

  void reserve_leaf_sums() {
    auto const& batching = sharded_.job.batching;
    auto const share = memory_.layout.size / (batching.all_ranks / batching.per_rank);
    auto& sums = memory_.leaf_sums;
    if (bucket_.ranges_are_shares()) {
      sums.push_back(memory_.gradient_range);
    } else if (memory_.gradients) {
      auto const own = storage_.program.first_example / batching.per_rank;
      sums.push_back(subspan(*memory_.gradients, DType::f32, own * share, share));
    }
    while (std::ssize(sums) < bucket_.uses)
      sums.push_back(flat("leaf sums", Space::device, Part::gradients, share * 4));
  }

  void reserve_training_state() {
    auto const count = memory_.layout.count;
    memory_.gradient_range =
        whole_or_range("gradients", Part::gradients, DType::f32,
                       sharded_.mesh_layout.storage.shard_gradients, memory_.gradients);
    if (sharded_.job.batching.same_bits) reserve_leaf_sums();
    if (policy_.has_master())
      master_ = flat("masters", bucket_.state_space, Part::optimizer_state, count * 4);
    if (!bucket_.is_updated_at(storage_.coord)) return;
    if (auto const scalars = policy_.optimizer->scalars; scalars > 0) {
      scalars_ = flat("scalars", Space::device, Part::optimizer_state,
                      scalars * std::ssize(bucket_.parameters) * size_of(DType::f64));
    }
    for (auto const& slot : policy_.slots) {
      slots_.push_back(flat(slot.name, bucket_.state_space, Part::optimizer_state,
                            policy_.slot_bytes(slot, count)));
    }
  }

  void add_range(std::size_t member) {
    auto const& layout = memory_.layout;
    auto const offset = layout.offsets[member];
    auto const begin = std::max(offset, layout.begin);
    auto const end =
        std::min(offset + elements(layout.boxes[member].shape), layout.begin + layout.count);
    if (begin >= end) return;

    ParameterRange part{bucket_.parameters[member], layout.boxes[member], begin - offset,
                        end - begin};
    auto const cut = [&](Span range, Format format) {
      return subspan(range, format, begin - layout.begin, part.count);
    };
    part.weight = cut(master_, bucket_.frozen ? policy_.format : DType::f32);
    if (!bucket_.frozen) {
      part.gradient = cut(memory_.gradient_range, DType::f32);
      if (policy_.has_master()) part.rounded = cut(memory_.weight_range, policy_.format);
      if (std::int64_t const scalars = policy_.optimizer->scalars; scalars > 0) {
        part.scalars =
            subspan(scalars_, DType::f64, scalars * static_cast<std::int64_t>(member), scalars);
      }
      for (std::size_t slot = 0; slot < slots_.size(); ++slot) {
        part.slots.push_back(policy_.whole_matrix()
                                 ? slots_[slot]
                                 : cut(slots_[slot], policy_.slots[slot].format()));
      }
    }
    publish(part);
    memory_.parts.push_back(std::move(part));
  }

  /// Every rank with a part of the parameter keeps them, and that with its first element owns them.
  void publish_scalars(ParameterRange const& part) {
    auto const& offset = part.box.offset;
    bool const is_first = part.begin == 0 && std::ranges::count(offset, 0) == std::ssize(offset);
    Shape const shape = {policy_.optimizer->scalars};
    storage_.program.state.push_back({.parameter = part.parameter,
                                      .slot = policy_.optimizer->name + ".scalars",
                                      .whole = shape,
                                      .box = {{0}, shape},
                                      .count = shape[0],
                                      .format = DType::f64,
                                      .span = part.scalars,
                                      .owner = memory_.owner && is_first});
  }

  void publish(ParameterRange const& part) {
    auto const& whole = sharded_.policies[part.parameter].info.shape;
    auto const shard = [&](Format format, Span span) {
      return Shard{part.parameter, "",     whole, part.box,     part.begin,
                   part.count,     format, span,  std::nullopt, memory_.owner};
    };
    auto& program = storage_.program;
    program.state.push_back(shard(bucket_.frozen ? policy_.format : DType::f32, part.weight));
    program.state.back().rounded = part.rounded;
    program.state.back().frozen = bucket_.frozen;
    if (bucket_.frozen) return;

    program.gradients.push_back(shard(DType::f32, part.gradient));
    if (part.scalars.bytes > 0) publish_scalars(part);
    for (std::size_t index = 0; index < part.slots.size(); ++index) {
      auto const& slot = policy_.slots[index];
      auto& state = program.state.emplace_back(shard(slot.format(), part.slots[index]));
      state.slot = policy_.optimizer->name + "." + slot.name;
      state.evaluated = slot.name == policy_.optimizer->evaluated_slot;
      if (!policy_.whole_matrix()) continue;
      // The rank that updates the matrix keeps all of its state.
      if (!slot.shape.empty()) state.whole = slot.shape;
      state.box = {Shape(state.whole.size(), 0), state.whole};
      state.count = elements(state.whole);
    }
  }

  ShardedJob const& sharded_;
  Storage& storage_;
  Bucket const& bucket_;
  ParameterPolicy const& policy_;
  BucketMemory memory_;
  Span master_;
  Span scalars_;
  std::vector<Span> slots_;
};

void reserve_examples(ShardedJob const& sharded, Storage& storage) {
  auto const& job = sharded.job;
  auto& program = storage.program;
  auto const examples = box_of({job.batching.all_ranks}, sharded.sharding.fed, storage.coord);
  program.first_example = examples.offset[0];
  program.examples_here = examples.shape[0];
  program.micro_batches = job.batching.micro_batches;
  program.counts_examples =
      storage.stage == 0 && is_first_on(sharded, storage.coord, [&](int axis) {
        return !sharded.sharding.fed[axis].is_split();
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
    bool const returns = input.wants_gradient && job.purpose.trains && storage.stage == 0;
    program.input_gradients.push_back(returns ? std::optional(rows(input.tensor, dtype))
                                              : std::nullopt);
  }
  if (!job.fetches_logits() || job.graph.logits < 0) return;
  auto const producer = std::max(0, producers_of(job.graph)[job.graph.logits]);
  if (sharded.mesh_layout.stage_of_chunk(sharded.mesh_layout.chunk_of_node[producer]) ==
      storage.stage) {
    program.logits = rows(job.graph.logits, DType::f32);
  }
}

void reserve_fixtures(ShardedJob const& sharded, Storage& storage) {
  auto& program = storage.program;
  program.precision = sharded.job.precision;
  program.step_state =
      reserve(storage, "step state", Space::device, Part::buffers, sizeof(StepState));
  auto const totals = (2 * std::ssize(all_means(sharded.job.graph)) + 1) * size_of(DType::f64);
  program.totals = reserve(storage, "totals", Space::device, Part::buffers, totals);
  if (!has_one_count(sharded.job.graph)) {
    program.counts = reserve(storage, "counts", Space::device, Part::buffers, totals);
  }
  for (auto const& axis : sharded.job.mesh.axes) {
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
void reserve_snapshot(ShardedJob const& sharded, Storage& storage) {
  std::int64_t bytes = 0;
  for (auto const& memory : storage.buckets) {
    auto const& bucket = sharded.buckets.list[memory.bucket];
    if (!memory.owner || bucket.frozen) continue;
    auto const& policy = sharded.policies[bucket.parameters[0]];
    auto const count = memory.layout.count;
    bytes += policy.state_bytes(count) + (policy.has_master() ? 0 : policy.format.bytes(count));
    bytes += std::ssize(bucket.parameters) * policy.optimizer->scalars * size_of(DType::f64);
  }
  storage.program.snapshot =
      reserve(storage, "checkpoint snapshot", Space::host, Part::buffers, bytes);
}

}  // namespace

Span subspan(Span span, Format format, std::int64_t first, std::int64_t count) {
  span.offset += format.bytes(first);
  span.bytes = format.bytes(count);
  return span;
}

Storage make_storage(ShardedJob const& sharded, MeshCoord const& coord) {
  Storage storage{coord, sharded.mesh_layout.stage_at(coord.coordinates)};
  reserve_fixtures(sharded, storage);
  reserve_examples(sharded, storage);
  for (int index = 0; index < std::ssize(sharded.buckets.list); ++index) {
    auto const& stages = sharded.buckets.list[index].stages;
    bool const held = std::count(stages.begin(), stages.end(), storage.stage) > 0;
    storage.position_of.push_back(held ? static_cast<int>(storage.buckets.size()) : -1);
    if (held) storage.buckets.push_back(BucketBuilder(sharded, storage, index).build());
  }
  if (sharded.job.snapshot) reserve_snapshot(sharded, storage);
  return storage;
}

}  // namespace keel
