#include "plan/rank/leaf_sums.hpp"

#include <fmt/core.h>

#include "plan/sharding/leaves.hpp"
#include "plan/step_kernels.hpp"

namespace keel {
namespace {

Span nth_part(Span whole, std::int64_t index, std::int64_t parts) {
  whole.bytes /= parts;
  whole.offset += index * whole.bytes;
  return whole;
}

Operand with_shape(Span span, DType dtype, Shape const& shape) {
  return {span, part_of({dtype, shape}, {Shape(shape.size(), 0), shape})};
}

/// Fills `whole`, which has an equal part for each rank of the axes, from their `own`.
void gather_parts(PlanBuilder& builder, MeshCoord const& coord, std::vector<int> const& axes,
                  std::string const& label, DType dtype, Span own, Span whole) {
  std::vector blocks{whole};
  for (auto const axis : axes)
    blocks.push_back(nth_part(blocks.back(), coord.coordinates[axis], coord.degrees[axis]));
  blocks.back() = own;
  for (auto level = axes.size(); level-- > 0;) {
    auto const part = blocks[level + 1];
    builder.add(
        Collective{.label = label,
                   .kind = Collective::Kind::all_gather,
                   .axis = axes[level],
                   .dtype = dtype,
                   .counts = std::vector(coord.degrees[axes[level]], part.bytes / size_of(dtype)),
                   .from = part,
                   .to = blocks[level]});
  }
}

std::string label_for(Storage const& storage, int bucket, char const* what) {
  return fmt::format("bucket {} {}", storage.buckets[bucket].bucket, what);
}

}  // namespace

LeafGradients::LeafGradients(ShardedJob const& sharded, Storage const& storage,
                             PlanBuilder& builder)
    : sharded_(sharded), storage_(storage), builder_(builder) {}

Bucket const& LeafGradients::shared(int bucket) const {
  return sharded_.buckets.list[storage_.buckets[bucket].bucket];
}

Span LeafGradients::term(int bucket, int use) {
  auto const [entry, is_new] = open_.try_emplace({bucket, use});
  if (!is_new) return entry->second;
  auto const& memory = storage_.buckets[bucket];
  bool const is_the_sum_so_far = shared(bucket).leaf_axes.empty() && !begun_.contains(entry->first);
  return entry->second =
             is_the_sum_so_far
                 ? memory.leaf_sums[use]
                 : builder_.temporary(label_for(storage_, bucket, "leaf gradients"),
                                      Part::gradients, memory.layout.size * size_of(DType::f32));
}

void LeafGradients::add_term(int bucket, int use, bool final) {
  auto const whole = term(bucket, use);
  open_.erase({bucket, use});
  // How many leaves are empty depends on the mesh, so they must add nothing: not even +0 or a NaN.
  std::vector const outputs{flat(whole, DType::f32)};
  auto const attrs = Value::map({{"first_example", storage_.program.first_example},
                                 {"packed", sharded_.packing.has_value()}});
  builder_.call(make_signature({label_for(storage_, bucket, "clear"), step_kernels::clear_if_empty,
                                nullptr, attrs},
                               {}, outputs),
                {}, outputs);
  additions_.push_back({.sum = {bucket, use}, .terms = whole, .final = final});
  advance();
  if (!sharded_.mesh_layout.storage.overlap) finish_additions();
}

void LeafGradients::exchange(Addition& addition, int axis) {
  auto const bucket = addition.sum.first;
  auto const received = builder_.temporary(label_for(storage_, bucket, "leaves' gradients"),
                                           Part::gradients, addition.terms.bytes);
  auto const degree = storage_.coord.degrees[axis];
  std::vector const counts(degree, received.bytes / size_of(DType::f32) / addition.count / degree);
  for (std::int64_t index = 0; index < addition.count; ++index) {
    builder_.add(Collective{.label = label_for(storage_, bucket, "gradients"),
                            .kind = Collective::Kind::all_to_all,
                            .axis = axis,
                            .counts = counts,
                            .receive_counts = counts,
                            .from = nth_part(addition.terms, index, addition.count),
                            .to = nth_part(received, index, addition.count)});
  }
  addition.terms = received;
  addition.count *= degree;
}

void LeafGradients::add(Addition const& addition) {
  auto const [bucket, use] = addition.sum;
  auto sum = flat(storage_.buckets[bucket].leaf_sums[use], DType::f32);
  sum.ref.accumulate = !begun_.insert(addition.sum).second;
  if (addition.terms.buffer != sum.span.buffer) {
    Shape const shape{addition.count, sum.ref.type.shape[0]};
    builder_.call(step_kernels::add_in_order, label_for(storage_, bucket, "accumulate"),
                  {with_shape(addition.terms, DType::f32, shape)}, {sum});
  }
  if (addition.final && shared(bucket).uses == 1) deliver(bucket);
}

void LeafGradients::advance() {
  std::vector<Addition> unfinished;
  for (auto& addition : additions_) {
    auto const& axes = shared(addition.sum.first).leaf_axes;
    if (addition.axes_done == axes.size()) {
      add(addition);
      continue;
    }
    exchange(addition, axes[addition.axes_done++]);
    unfinished.push_back(addition);
  }
  additions_ = std::move(unfinished);
}

void LeafGradients::finish_additions() {
  while (!additions_.empty()) advance();
}

void LeafGradients::deliver(int bucket) {
  auto const& memory = storage_.buckets[bucket];
  if (shared(bucket).ranges_are_shares()) return;
  auto const label = label_for(storage_, bucket, "gradients");
  auto const whole =
      memory.gradients
          ? *memory.gradients
          : builder_.temporary(label, Part::gradients, memory.layout.size * size_of(DType::f32));
  gather_parts(builder_, storage_.coord, shared(bucket).leaf_axes, label, DType::f32,
               memory.leaf_sums[0], whole);
  if (memory.gradients || memory.layout.count == 0) return;
  builder_.add(Copy{subspan(whole, DType::f32, memory.layout.begin, memory.layout.count),
                    memory.gradient_range});
}

void LeafGradients::join_uses(int bucket) {
  auto const& sums = storage_.buckets[bucket].leaf_sums;
  auto const& stages = shared(bucket).stages;
  auto const first = flat(sums[0], DType::f32);
  for (int use = 0; use < std::ssize(sums); ++use) {
    auto const sum = flat(sums[use], DType::f32);
    if (!begun_.contains({bucket, use}))
      builder_.call(step_kernels::clear, label_for(storage_, bucket, "clear"), {}, {sum});
    // One stage has the use, so this sum has one term.
    if (stages.size() > 1) {
      builder_.add(Collective{.label = label_for(storage_, bucket, "gradients"),
                              .axis = sharded_.mesh_layout.stage_axis,
                              .members = stages,
                              .counts = sum.ref.type.shape,
                              .from = sum.span,
                              .to = sum.span});
    }
    if (use > 0)
      builder_.call(step_kernels::add, label_for(storage_, bucket, "join"), {first, sum}, {first});
  }
}

void LeafGradients::end_backward() {
  finish_additions();
  for (int bucket = 0; bucket < std::ssize(storage_.buckets); ++bucket) {
    if (shared(bucket).frozen) continue;
    bool const is_delivered = shared(bucket).uses == 1 && begun_.contains({bucket, 0});
    join_uses(bucket);
    if (!is_delivered) deliver(bucket);
  }
  builder_.wait_for_all();
}

LeafTotals::LeafTotals(ShardedJob const& sharded, Storage const& storage, PlanBuilder& builder)
    : sharded_(sharded), storage_(storage), builder_(builder), means_(storage.program.totals) {
  auto const& batching = sharded.job.batching;
  auto const ranks = batching.all_ranks / batching.per_rank;
  means_.bytes -= size_of(DType::f64);
  table_ = builder.temporary("leaves' totals", Part::buffers,
                             ranks * batching.micro_batches * means_.bytes);
  own_ = nth_part(table_, storage.program.first_example / batching.per_rank, ranks);
  builder.call(step_kernels::clear, "leaves' totals", {}, {flat(own_, DType::f64)});
}

void LeafTotals::set_aside(int mean) {
  auto const first = std::int64_t{2} * mean;
  auto const total = subspan(means_, DType::f64, first, 2);
  builder_.add(
      Copy{.from = total, .to = subspan(own_, DType::f64, first, 2), .to_stride = means_.bytes});
  builder_.call(step_kernels::clear, "totals", {}, {flat(total, DType::f64)});
}

void LeafTotals::add_up() {
  auto const& mesh_layout = sharded_.mesh_layout;
  // One stage has each Mean, so these sums have one term.
  if (mesh_layout.stages > 1) {
    builder_.add(Collective{.label = "totals",
                            .axis = mesh_layout.stage_axis,
                            .dtype = DType::f64,
                            .counts = {own_.bytes / size_of(DType::f64)},
                            .from = own_,
                            .to = own_});
  }
  gather_parts(builder_, storage_.coord, leaf_axes(sharded_.job), "totals", DType::f64, own_,
               table_);
  Shape const shape{table_.bytes / own_.bytes, sharded_.job.batching.micro_batches,
                    means_.bytes / size_of(DType::f64)};
  builder_.call(step_kernels::add_totals, "totals", {with_shape(table_, DType::f64, shape)},
                {flat(means_, DType::f64)});
}

}  // namespace keel
