#include "plan/rank/bucket_traffic.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "plan/step_kernels.hpp"

namespace keel {
namespace {

std::string label_of(BucketMemory const& memory, char const* what) {
  return fmt::format("bucket {} {}", memory.bucket, what);
}

/// What a rank has of a whole bucket before a cut.
Span before_cut(Span whole, Format format, BucketLayout const& layout, int cut) {
  if (cut == 0) return whole;
  return subspan(whole, format, layout.cuts[cut - 1].begin, layout.cuts[cut - 1].count);
}

Collective sum_of_range(BucketMemory const& memory, int axis) {
  return {.label = label_of(memory, "gradients"),
          .axis = axis,
          .counts = {memory.layout.count},
          .from = memory.gradient_range,
          .to = memory.gradient_range};
}

}  // namespace

BucketTraffic::BucketTraffic(ShardedJob const& sharded, Storage const& storage,
                             PlanBuilder& builder)
    : sharded_(sharded), storage_(storage), builder_(builder) {
  if (sharded.job.batching.same_bits) leaves_.emplace(sharded, storage, builder);
  for (auto const& memory : storage.buckets) states_.push_back({memory.weights, memory.gradients});
}

int BucketTraffic::position_of(int parameter) const {
  return storage_.position_of[sharded_.buckets.bucket_of[parameter]];
}

Bucket const& BucketTraffic::shared(int bucket) const {
  return sharded_.buckets.list[storage_.buckets[bucket].bucket];
}

Operand BucketTraffic::member(Span whole, TensorType const& type, int parameter) const {
  auto const& memory = storage_.buckets[position_of(parameter)];
  auto const& members = sharded_.buckets.list[memory.bucket].parameters;
  auto const index = std::find(members.begin(), members.end(), parameter) - members.begin();
  auto const& box = memory.layout.boxes[index];
  return {subspan(whole, format_of(type), memory.layout.offsets[index], elements(box.shape)),
          part_of(type, box)};
}

int BucketTraffic::start(Collective collective) {
  // An earlier cut gave a whole matrix to others than these ranks.
  if (collective.from.bytes == 0 && collective.to.bytes == 0) return -1;
  auto const instruction = builder_.add(std::move(collective));
  if (!sharded_.mesh_layout.storage.overlap) builder_.wait(instruction);
  return instruction;
}

void BucketTraffic::begin_step() {
  for (int bucket = 0; bucket < std::ssize(states_); ++bucket) {
    auto const cuts = static_cast<int>(storage_.buckets[bucket].layout.cuts.size());
    if (!storage_.buckets[bucket].weights || cuts == 0) continue;
    states_[bucket].gathers_left = cuts;
    gather(bucket, cuts - 1);
  }
}

void BucketTraffic::begin_segment(std::vector<int> reads) {
  // Or a large bucket would be alive twice: with the last micro-batch's terms, and with the next's.
  finish_reductions();
  reads_ = std::move(reads);
  for (std::size_t bucket = 0; bucket < states_.size(); ++bucket) {
    auto const& memory = storage_.buckets[bucket];
    if (memory.weights) continue;
    states_[bucket].weights.reset();
    states_[bucket].gathers_left = static_cast<int>(memory.layout.cuts.size());
  }
}

void BucketTraffic::gather(int bucket, int left) {
  auto& state = states_[bucket];
  auto const& memory = storage_.buckets[bucket];
  auto const& layout = memory.layout;
  auto const format = sharded_.policies[shared(bucket).parameters[0]].format;
  while (state.gathers_left > left) {
    if (!state.weights) {
      state.weights = builder_.temporary(label_of(memory, "gathered weights"), Part::parameters,
                                         format.bytes(layout.size));
    }
    auto const cut = --state.gathers_left;
    bool const is_last_cut = cut + 1 == std::ssize(layout.cuts);
    auto words = layout.cuts[cut].counts;
    for (auto& count : words) count = format.words(count);
    start({.label = label_of(memory, "weights"),
           .kind = Collective::Kind::all_gather,
           .axis = layout.cuts[cut].axis,
           .dtype = format.word,
           .counts = std::move(words),
           .from = is_last_cut ? memory.weight_range
                               : before_cut(*state.weights, format, layout, cut + 1),
           .to = before_cut(*state.weights, format, layout, cut)});
  }
}

Operand BucketTraffic::weight(int parameter, bool decodes) {
  auto const bucket = position_of(parameter);
  gather(bucket, 0);
  auto const& mesh_layout = sharded_.mesh_layout;
  auto const ahead = mesh_layout.storage.overlap ? std::ssize(mesh_layout.storage_axes) : 0;
  auto const next = std::find(reads_.begin(), reads_.end(), bucket) - reads_.begin() + 1;
  // Each of a bucket's gathers gets the time of one bucket before it.
  for (int left = 0; left < ahead && next + left < std::ssize(reads_); ++left)
    gather(reads_[next + left], left);
  auto const& graph = sharded_.job.graph;
  auto const& [name, type] = graph.tensors[graph.parameters[parameter].tensor];
  auto stored = member(states_[bucket].weights.value_or(Span{}), type, parameter);
  if (decodes || type.encoding == Encoding::plain) return stored;
  Operand copy{builder_.temporary(name, Part::parameters, bytes(stored.ref.type)), stored.ref};
  copy.ref.type.encoding = Encoding::plain;
  builder_.call(step_kernels::decode, name + ":decode", {stored}, {copy});
  return copy;
}

Span BucketTraffic::gradients_of(int bucket) {
  auto& whole = states_[bucket].gradients;
  auto const& memory = storage_.buckets[bucket];
  if (!whole) {
    whole = builder_.temporary(label_of(memory, "unreduced gradients"), Part::gradients,
                               memory.layout.size * size_of(DType::f32));
  }
  return *whole;
}

// The first term overwrites, so gradients are never zeroed.
Operand BucketTraffic::gradient(int parameter, int use) {
  auto const bucket = position_of(parameter);
  auto operand = member(leaves_ ? leaves_->term(bucket, use) : gradients_of(bucket),
                        {DType::f32, sharded_.policies[parameter].info.shape}, parameter);
  operand.ref.accumulate = !has_term_.emplace(parameter, use).second;
  return operand;
}

void BucketTraffic::gradients_added(int bucket, int use, bool final) {
  auto const& memory = storage_.buckets[bucket];
  if (memory.gradients && !final && !leaves_) return;

  for (auto const parameter : shared(bucket).parameters) {
    if (!has_term_.contains({parameter, use}))
      builder_.call(step_kernels::clear, label_of(memory, "clear"), {}, {gradient(parameter, use)});
    has_term_.erase({parameter, use});
  }
  if (leaves_) return leaves_->add_term(bucket, use, final);
  auto const whole = gradients_of(bucket);
  auto& state = states_[bucket];
  reductions_.push_back({bucket, whole, !memory.gradients && state.range_has_terms, final});
  state.gradients = memory.gradients;
  state.range_has_terms = true;
  advance_reductions();
  if (!sharded_.mesh_layout.storage.overlap) finish_reductions();
}

bool BucketTraffic::advance(Reduction& reduction) {
  auto const& memory = storage_.buckets[reduction.bucket];
  auto const& layout = memory.layout;
  auto const cuts = static_cast<int>(layout.cuts.size());
  auto const& replica_axes = shared(reduction.bucket).replica_axes;
  auto const sums = reduction.final ? static_cast<int>(replica_axes.size()) : 0;
  bool const is_temporary = !memory.gradients;
  auto const step = reduction.steps_done++;

  if (step < cuts) {
    builder_.wait(reduction.instruction);
    bool const fills_range = step + 1 == cuts && !reduction.adds;
    reduction.instruction =
        start({.label = label_of(memory, "gradients"),
               .kind = Collective::Kind::reduce_scatter,
               .axis = layout.cuts[step].axis,
               .counts = layout.cuts[step].counts,
               .from = before_cut(reduction.whole, DType::f32, layout, step),
               .to = fills_range ? memory.gradient_range
                                 : before_cut(reduction.whole, DType::f32, layout, step + 1)});
    return !is_temporary && step + 1 == cuts + sums;
  }
  if (step == cuts && is_temporary) {
    // The waits bound the whole buckets that are alive to one for each cut, and the one being made.
    builder_.wait(reduction.instruction);
    if (reduction.adds && layout.count > 0) {
      auto const range = flat(memory.gradient_range, DType::f32);
      auto const term = flat(before_cut(reduction.whole, DType::f32, layout, cuts), DType::f32);
      builder_.call(step_kernels::add, label_of(memory, "accumulate"), {range, term}, {range});
    }
  }
  if (step < cuts + sums) start(sum_of_range(memory, replica_axes[step - cuts]));
  return step + 1 >= cuts + sums;
}

void BucketTraffic::advance_reductions() {
  std::vector<Reduction> unfinished;
  for (auto& reduction : reductions_) {
    if (!advance(reduction)) unfinished.push_back(reduction);
  }
  reductions_ = std::move(unfinished);
}

void BucketTraffic::finish_reductions() {
  if (leaves_) leaves_->finish_additions();
  while (!reductions_.empty()) advance_reductions();
}

void BucketTraffic::end_backward() {
  if (leaves_) return leaves_->end_backward();
  for (int bucket = 0; bucket < std::ssize(states_); ++bucket) {
    if (!shared(bucket).frozen && !states_[bucket].range_has_terms)
      gradients_added(bucket, 0, true);
  }
  finish_reductions();
  for (auto const& memory : storage_.buckets) {
    auto const& bucket = sharded_.buckets.list[memory.bucket];
    if (bucket.frozen || memory.layout.count == 0) continue;
    for (int axis = 0; axis < std::ssize(bucket.partial); ++axis) {
      bool const is_tied = axis == sharded_.mesh_layout.stage_axis && bucket.stages.size() > 1;
      bool const is_summed = std::ranges::count(bucket.shard_axes, axis) > 0 ||
                             std::ranges::count(bucket.replica_axes, axis) > 0;
      if (!is_tied && (!bucket.partial[axis] || is_summed)) continue;
      auto sum = sum_of_range(memory, axis);
      if (is_tied) sum.members = bucket.stages;
      builder_.add(std::move(sum));
    }
  }
  builder_.wait_for_all();
}

}  // namespace keel
