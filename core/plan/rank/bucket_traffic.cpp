#include "plan/rank/bucket_traffic.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "plan/step_kernels.hpp"

namespace keel {
namespace {

std::string label_of(BucketMemory const& memory, char const* what) {
  return fmt::format("bucket {} {}", memory.bucket, what);
}

}  // namespace

BucketTraffic::BucketTraffic(Design const& design, Storage const& storage, PlanBuilder& builder)
    : design_(design),
      storage_(storage),
      builder_(builder),
      has_term_(design.policies.size(), false) {
  for (auto const& memory : storage.buckets) states_.push_back({memory.weights, memory.gradients});
}

int BucketTraffic::position_of(int parameter) const {
  return storage_.position_of[design_.buckets.bucket_of[parameter]];
}

Operand BucketTraffic::member(Span whole, DType dtype, int parameter) const {
  auto const& memory = storage_.buckets[position_of(parameter)];
  auto const& members = design_.buckets.list[memory.bucket].parameters;
  auto const index = std::find(members.begin(), members.end(), parameter) - members.begin();
  auto const& window = memory.layout.windows[index];
  return {subspan(whole, dtype, memory.layout.offsets[index], elements(window.shape)),
          part_of({dtype, design_.policies[parameter].info.shape}, window)};
}

int BucketTraffic::start(Collective::Kind kind, int bucket, DType dtype, Span from, Span to) {
  auto const& memory = storage_.buckets[bucket];
  auto const instruction = builder_.add(Collective{
      label_of(memory, kind == Collective::Kind::all_gather ? "weights" : "gradients"),
      kind,
      design_.arrangement.storage_axis,
      {},
      dtype,
      kind == Collective::Kind::all_reduce ? std::vector{memory.layout.size} : memory.layout.ranges,
      {},
      from,
      to});
  if (!design_.arrangement.storage.overlap) builder_.wait(instruction);
  return instruction;
}

void BucketTraffic::begin_step() {
  for (int bucket = 0; bucket < std::ssize(states_); ++bucket) {
    auto const& memory = storage_.buckets[bucket];
    if (!memory.weights || !design_.buckets.list[memory.bucket].sharded) continue;
    start(Collective::Kind::all_gather, bucket, design_.job.precision, memory.weight_range,
          *memory.weights);
  }
}

void BucketTraffic::begin_segment(std::vector<int> reads) {
  // Or a large bucket would be alive twice: with the last micro-batch's terms, and with the next's.
  finish_reduction();
  reads_ = std::move(reads);
  for (std::size_t bucket = 0; bucket < states_.size(); ++bucket) {
    states_[bucket].weights = storage_.buckets[bucket].weights;
  }
}

void BucketTraffic::gather(int bucket) {
  if (states_[bucket].weights) return;
  auto const& memory = storage_.buckets[bucket];
  auto const dtype = design_.job.precision;
  auto const whole = builder_.temporary(label_of(memory, "gathered weights"), Part::parameters,
                                        memory.layout.size * size_of(dtype));
  start(Collective::Kind::all_gather, bucket, dtype, memory.weight_range, whole);
  states_[bucket].weights = whole;
}

Operand BucketTraffic::weight(int parameter) {
  auto const bucket = position_of(parameter);
  gather(bucket);
  auto const next = std::find(reads_.begin(), reads_.end(), bucket) + 1;
  if (design_.arrangement.storage.overlap && next < reads_.end()) gather(*next);
  return member(states_[bucket].weights.value_or(Span{}), design_.job.precision, parameter);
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
Operand BucketTraffic::gradient(int parameter) {
  auto operand = member(gradients_of(position_of(parameter)), DType::f32, parameter);
  operand.ref.accumulate = has_term_[parameter];
  has_term_[parameter] = true;
  return operand;
}

void BucketTraffic::gradients_added(int bucket, bool final) {
  using Kind = Collective::Kind;
  auto const& memory = storage_.buckets[bucket];
  auto const& shared = design_.buckets.list[memory.bucket];
  if (memory.gradients && !final) return;

  auto const whole = gradients_of(bucket);
  for (auto const parameter : shared.parameters) {
    if (!has_term_[parameter]) {
      builder_.call(step_kernels::clear, label_of(memory, "clear"), {}, {gradient(parameter)});
    }
    has_term_[parameter] = false;
  }
  auto& state = states_[bucket];
  auto const axis = design_.arrangement.storage_axis;
  if (!memory.gradients) {
    // One reduction at a time bounds the whole buckets alive to two.
    finish_reduction();
    auto const term = subspan(whole, DType::f32, memory.layout.begin, memory.layout.count);
    auto const instruction = start(Kind::reduce_scatter, bucket, DType::f32, whole,
                                   state.range_has_terms ? term : memory.gradient_range);
    reduction_ = {bucket, instruction, state.range_has_terms ? std::optional(term) : std::nullopt};
    if (!design_.arrangement.storage.overlap) finish_reduction();
    state.gradients.reset();
  } else if (shared.sharded) {
    start(Kind::reduce_scatter, bucket, DType::f32, whole, memory.gradient_range);
  } else if (axis >= 0 && shared.partial[axis]) {
    start(Kind::all_reduce, bucket, DType::f32, whole, whole);
  }
  state.range_has_terms = true;
}

void BucketTraffic::finish_reduction() {
  if (!reduction_) return;
  auto const [bucket, instruction, term] = *reduction_;
  reduction_.reset();
  builder_.wait(instruction);
  if (!term || term->bytes == 0) return;
  auto const& memory = storage_.buckets[bucket];
  auto const range = flat(memory.gradient_range, DType::f32);
  builder_.call(step_kernels::add, label_of(memory, "accumulate"), {range, flat(*term, DType::f32)},
                {range});
}

void BucketTraffic::settle() {
  finish_reduction();
  builder_.wait_for_all();
}

void BucketTraffic::end_backward() {
  auto const& arrangement = design_.arrangement;
  for (int bucket = 0; bucket < std::ssize(states_); ++bucket) {
    bool const frozen = design_.buckets.list[storage_.buckets[bucket].bucket].frozen;
    if (!frozen && !states_[bucket].range_has_terms) gradients_added(bucket, true);
  }
  finish_reduction();
  for (auto const& memory : storage_.buckets) {
    auto const& bucket = design_.buckets.list[memory.bucket];
    if (bucket.frozen || memory.layout.count == 0) continue;
    for (int axis = 0; axis < std::ssize(bucket.partial); ++axis) {
      bool const is_tied = axis == arrangement.stage_axis && bucket.stages.size() > 1;
      if (!is_tied && (!bucket.partial[axis] || axis == arrangement.storage_axis)) continue;
      builder_.add(Collective{label_of(memory, "gradients"),
                              Collective::Kind::all_reduce,
                              axis,
                              is_tied ? bucket.stages : std::vector<int>{},
                              DType::f32,
                              {memory.layout.count},
                              {},
                              memory.gradient_range,
                              memory.gradient_range});
    }
  }
  builder_.wait_for_all();
}

}  // namespace keel
