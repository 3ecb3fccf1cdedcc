#include "plan/rank/update.hpp"

#include <algorithm>

#include "graph/measures.hpp"
#include "plan/rank/joined_ranges.hpp"
#include "plan/rank/matrix_updates.hpp"
#include "plan/rank/staged_calls.hpp"
#include "plan/step/passes.hpp"
#include "plan/step_kernels.hpp"

namespace keel {
namespace {

/// Elements of offloaded state that move at a time.
constexpr std::int64_t staged_elements = 1 << 20;

/// Calls that run in one place, and the staging that the largest of them could need on any rank.
struct Batch {
  std::vector<StagedCall> calls;
  std::int64_t staging_bytes = 0;
};

Span gradient_squares(Program const& program) {
  return subspan(program.totals, DType::f64, program.totals.bytes / size_of(DType::f64) - 1, 1);
}

Operand run_of(Span span, std::int64_t first, std::int64_t count, DType dtype = DType::f32,
               Encoding encoding = Encoding::plain) {
  return {subspan(span, {dtype, encoding}, first, count),
          part_of({.dtype = dtype, .shape = {count}, .encoding = encoding}, {{0}, {count}})};
}

class UpdateWriter {
 public:
  UpdateWriter(PlanBuilder& builder, ShardedJob const& sharded, Storage const& storage)
      : builder_(builder), sharded_(sharded), storage_(storage) {}

  void run() {
    decide();
    complete_sums();
    advance_scalars();
    Batch on_device;
    Batch on_host;
    std::vector<ParameterRange const*> matrices;
    for (auto const& memory : storage_.buckets) {
      auto const& bucket = sharded_.buckets.list[memory.bucket];
      if (bucket.frozen) continue;
      if (sharded_.policies[bucket.parameters[0]].whole_matrix()) {
        for (auto const& part : memory.parts) matrices.push_back(&part);
      } else {
        add_updates(memory, bucket.state_space == Space::host ? on_host : on_device);
      }
    }
    emit_matrix_updates(builder_, sharded_, storage_, std::move(matrices), [&](int parameter) {
      auto const& info = sharded_.policies[parameter].info;
      auto call = call_for(parameter, false, info.rows * info.columns, false);
      call.inputs = {{}, sums_of(parameter)};
      return call;
    });
    emit(on_device);
    emit(on_host);
  }

 private:
  void emit(Batch const& batch) {
    emit_staged(builder_, batch.calls, batch.staging_bytes, storage_.program.step_state);
  }

  /// Adds each shard's squares to `sums`.
  void measure_gradient(char const* kernel, Span sums,
                        std::int64_t (*scratch_bytes)(std::int64_t)) {
    auto output = flat(sums, DType::f64);
    output.ref.accumulate = true;
    for (auto const& shard : gradients_to_measure(storage_.program, sharded_.job.target)) {
      builder_.call(kernel, sharded_.policies[shard.parameter].info.name + ":norm",
                    {flat(shard.span, DType::f32)}, {output},
                    scratch_bytes(shard.span.bytes / size_of(DType::f32)));
    }
  }

  void complete_totals() {
    auto const squares = gradient_squares(storage_.program);
    if (!sharded_.job.batching.same_bits) {
      measure_gradient(step_kernels::squares, squares,
                       [](std::int64_t) { return step_kernels::reduction_scratch_bytes; });
      return emit_sum_over_ranks(builder_, storage_.coord, "totals", storage_.program.totals);
    }
    // The means are complete already. Cuts fall between the blocks whose squares are added exactly.
    auto const digits = builder_.temporary("norm", Part::buffers,
                                           step_kernels::square_digits * size_of(DType::f64));
    builder_.call(step_kernels::clear, "norm", {}, {flat(digits, DType::f64)});
    measure_gradient(step_kernels::squares_exactly, digits,
                     step_kernels::square_digits_scratch_bytes);
    emit_sum_over_ranks(builder_, storage_.coord, "norm", digits);
    builder_.call(step_kernels::join_digits, "norm", {flat(digits, DType::f64)},
                  {flat(squares, DType::f64)});
  }

  void decide() {
    complete_totals();
    auto const totals = storage_.program.totals;
    auto const& job = sharded_.job;
    Value::List factors;
    for (auto const& mean : loss_means(job.graph)) factors.emplace_back(mean.factor);
    auto attrs = Value::map({{"items", nominal_items(sharded_)},
                             {"factors", Value::list(factors)},
                             {"dynamic_scale", job.precision == DType::f16}});
    if (job.optimizer.clip_norm) attrs = attrs.with("clip_norm", *job.optimizer.clip_norm);
    std::vector const inputs{flat(totals, DType::f64)};
    builder_.call(make_signature({"decide", step_kernels::decide, nullptr, attrs}, inputs, {}),
                  inputs, {});
  }

  Operand sums_of(int parameter) const {
    auto const count = sharded_.policies[parameter].optimizer->sums;
    return flat(count == 0 ? Span{} : subspan(sums_, DType::f64, first_sum_[parameter], count),
                DType::f64);
  }

  /// The fp32 weight and the slots of some of a range's elements.
  std::vector<Operand> state_of(ParameterRange const& part, std::int64_t first,
                                std::int64_t count) const {
    std::vector state{run_of(part.weight, first, count)};
    for (auto const& slot : sharded_.policies[part.parameter].slots)
      state.push_back(
          run_of(part.slots[state.size() - 1], first, count, slot.dtype, slot.encoding));
    return state;
  }

  StagedCall call_for(int parameter, bool measures, std::int64_t count, bool on_host) const {
    auto const& policy = sharded_.policies[parameter];
    auto const& optimizer = *policy.optimizer;
    auto target = sharded_.job.target;
    if (on_host) target.kind = Target::Kind::cpu;
    return {.signature = {.label = policy.info.name + (measures ? ":measure" : ":update"),
                          .kernel = optimizer.name,
                          .function = measures ? &optimizer.measure : &optimizer.update,
                          .attrs = policy.attrs,
                          .flops = optimizer.flops && !measures
                                       ? optimizer.flops(policy.info, policy.attrs)
                                       : 0,
                          .on_host = on_host},
            .scratch_bytes = optimizer.scratch ? optimizer.scratch(policy.info, count, target) : 0};
  }

  void widen_staging(Batch& batch, BucketMemory const& memory) const {
    auto const& bucket = sharded_.buckets.list[memory.bucket];
    if (bucket.state_space == Space::device) return;
    auto const& policy = sharded_.policies[bucket.parameters[0]];
    auto const count = std::min(staged_elements, memory.layout.count);
    auto const weights = aligned(policy.format.bytes(count));
    auto const floats = aligned(count * size_of(DType::f32));
    std::int64_t state = policy.has_master() ? floats : 0;
    for (auto const& slot : policy.slots) state += aligned(slot.format().bytes(count));
    auto const for_host = floats + weights + aligned(policy.optimizer->sums * size_of(DType::f64)) +
                          aligned(policy.optimizer->scalars * size_of(DType::f64));
    bool const on_host = !batch.calls.empty() && batch.calls.back().signature.on_host;
    batch.staging_bytes = std::max(batch.staging_bytes, on_host ? for_host : state);
  }

  // Always on the device and in the same runs, so that offloading changes no bit of the sums.
  void complete_sums() {
    std::int64_t count = 0;
    for (auto const& policy : sharded_.policies) {
      first_sum_.push_back(count);
      if (!policy.frozen) count += policy.optimizer->sums;
    }
    if (count == 0) return;
    sums_ = builder_.temporary("optimizer sums", Part::buffers, count * size_of(DType::f64));
    builder_.call(step_kernels::clear, "optimizer sums", {}, {flat(sums_, DType::f64)});
    Batch batch;
    for (auto const& memory : storage_.buckets) {
      auto const& policy = sharded_.policies[sharded_.buckets.list[memory.bucket].parameters[0]];
      if (policy.frozen || policy.optimizer->sums == 0 || !memory.owner) continue;
      for (auto const& part : memory.parts) {
        for (std::int64_t first = 0; first < part.count; first += staged_elements) {
          auto const length = std::min(staged_elements, part.count - first);
          auto& call = batch.calls.emplace_back(call_for(part.parameter, true, length, false));
          call.inputs = state_of(part, first, length);
          call.inputs.insert(call.inputs.begin(), run_of(part.gradient, first, length));
          call.outputs = {sums_of(part.parameter)};
          call.outputs[0].ref.accumulate = true;
        }
      }
      widen_staging(batch, memory);
    }
    emit(batch);
    emit_sum_over_ranks(builder_, storage_.coord, "optimizer sums", sums_);
  }

  void advance_scalars() {
    for (auto const& memory : storage_.buckets) {
      for (auto const& part : memory.parts) {
        if (part.scalars.bytes == 0) continue;
        auto const& policy = sharded_.policies[part.parameter];
        auto call = call_for(part.parameter, false, 0, false);
        call.signature.label = policy.info.name + ":advance";
        call.signature.function = &policy.optimizer->advance;
        std::vector const inputs{sums_of(part.parameter)};
        std::vector const outputs{flat(part.scalars, DType::f64)};
        builder_.call(make_signature(call.signature, inputs, outputs), inputs, outputs,
                      call.scratch_bytes);
      }
    }
  }

  void add_updates(BucketMemory const& memory, Batch& batch) const {
    auto const& bucket = sharded_.buckets.list[memory.bucket];
    auto const space = bucket.state_space;
    auto const dtype = sharded_.policies[bucket.parameters[0]].format.word;
    for (auto const& part : ranges_to_update(memory, sharded_)) {
      auto const step = space == Space::device ? part.count : staged_elements;
      for (std::int64_t first = 0; first < part.count; first += step) {
        auto const length = std::min(step, part.count - first);
        auto& call =
            batch.calls.emplace_back(call_for(part.parameter, false, length, space == Space::host));
        call.inputs = {run_of(part.gradient, first, length), sums_of(part.parameter)};
        if (part.scalars.bytes > 0) call.inputs.push_back(flat(part.scalars, DType::f64));
        call.outputs = state_of(part, first, length);
        if (part.rounded) call.outputs.push_back(run_of(*part.rounded, first, length, dtype));
      }
    }
    widen_staging(batch, memory);
  }

  PlanBuilder& builder_;
  ShardedJob const& sharded_;
  Storage const& storage_;
  Span sums_;
  std::vector<std::int64_t> first_sum_;  // for each parameter
};

}  // namespace

void emit_sum_over_ranks(PlanBuilder& builder, MeshCoord const& coord, std::string const& label,
                         Span doubles) {
  for (auto axis = static_cast<int>(coord.degrees.size()); axis-- > 0;) {
    if (coord.degrees[axis] == 1) continue;
    builder.add(Collective{label,
                           Collective::Kind::all_reduce,
                           axis,
                           {},
                           DType::f64,
                           {doubles.bytes / size_of(DType::f64)},
                           {},
                           doubles,
                           doubles});
  }
}

void emit_update(PlanBuilder& builder, ShardedJob const& sharded, Storage const& storage) {
  UpdateWriter(builder, sharded, storage).run();
}

}  // namespace keel
