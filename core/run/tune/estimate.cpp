#include "run/tune/estimate.hpp"

#include <algorithm>
#include <cmath>

#include "plan/report/allowances.hpp"
#include "plan/simulate/machine_pace.hpp"

namespace keel {
namespace {

using CollectiveKind = Collective::Kind;

}  // namespace

MeshEstimator::MeshEstimator(ModelCosts& model, Mesh const& mesh, TrainSpec const& train,
                             MachineProfile const& machine)
    : model_(model), mesh_(mesh), train_(train), machine_(machine), costs_(model.on(mesh)) {
  for (auto const& weights : costs_.placed->weights) stored_.push_back(store(weights));
  for (auto const& assumed : library_allowances({.mesh = mesh, .target = machine.target}))
    library_bytes_ += static_cast<double>(assumed.bytes);
  for (auto const& axis : mesh.axes)
    staging_bytes_ += axis.degree > 1 ? collective_staging_bytes : 0;
}

double MeshEstimator::link_seconds(CollectiveKind kind, int axis, double bytes) const {
  return even_collective_seconds(machine_, mesh_, kind, axis, bytes);
}

MeshEstimator::Stored MeshEstimator::store(std::vector<WeightCost> const& weights) const {
  auto const& storage = costs_.storage;
  constexpr double gradient_width = sizeof(float);
  bool const has_stages = costs_.stage_axis >= 0 && mesh_.axes[costs_.stage_axis].degree > 1;
  Stored stored;
  std::vector<Stored> traffic(mesh_.axes.size());  // each axis has a stream of its own
  for (auto const& weight : weights) {
    auto const width = weight.bytes;
    bool const trains = !weight.is_frozen;
    bool const shards = trains ? storage.shard_state : storage.shard_parameters;
    // Small parameters share a bucket, and with it the latency.
    auto const buckets =
        std::min(1.0, weight.elements * gradient_width / static_cast<double>(storage.bucket_bytes));
    auto const seconds = [&](CollectiveKind kind, int axis, double bytes) {
      return buckets * link_seconds(kind, axis, bytes / buckets);
    };
    bool const is_copy = weight.is_tied && !has_stages;
    auto range = weight.elements;
    std::vector<int> replica_axes;
    for (auto axis = static_cast<int>(mesh_.axes.size()); axis-- > 0;) {
      auto const& [layout, options, degree, name] = mesh_.axes[axis];
      if (degree == 1 || (weight.split_axes & costs_.bit_of_axis[axis]) != 0) continue;
      if (!costs_.stores[axis] || !shards) {
        if (costs_.stores[axis] || layout->splits_batch || layout->splits_tokens)
          replica_axes.push_back(axis);
        continue;
      }
      auto& sent = traffic[axis];
      auto const gather = seconds(CollectiveKind::all_gather, axis, range * width);
      auto const reduce =
          trains ? seconds(CollectiveKind::reduce_scatter, axis, range * gradient_width) : 0;
      range /= degree;
      if (is_copy) continue;
      (storage.shard_parameters ? sent.each_forward : sent.first_forward) += gather;
      if (storage.shard_parameters) sent.each_backward += gather;
      (storage.shard_gradients ? sent.each_backward : sent.last_backward) += reduce;
    }
    if (range < weight.elements) {
      auto const whole_width = (trains && storage.shard_gradients ? gradient_width : 0) +
                               (storage.shard_parameters ? width : 0);
      stored.passing_bytes = std::max(stored.passing_bytes, whole_width * weight.elements);
    }
    if (is_copy) continue;
    stored.weight_bytes += width * (storage.shard_parameters ? range : weight.elements);
    if (!trains) continue;
    stored.weight_bytes += gradient_width * (storage.shard_gradients ? range : weight.elements);
    stored.state_bytes += weight.state_bytes * range;
    stored.updated_bytes += (gradient_width + width) * range;
    for (auto const axis : replica_axes)
      traffic[axis].last_backward +=
          seconds(CollectiveKind::all_reduce, axis, range * gradient_width);
    if (weight.is_tied) {
      stored.after_backward +=
          link_seconds(CollectiveKind::send, costs_.stage_axis, range * gradient_width);
    }
  }
  bool const streams_overlap = machine_.target.kind == Target::Kind::cuda && storage.overlap;
  for (auto const& sent : traffic) {
    for (auto const time : {&Stored::each_forward, &Stored::each_backward, &Stored::first_forward,
                            &Stored::last_backward}) {
      stored.*time =
          streams_overlap ? std::hypot(stored.*time, sent.*time) : stored.*time + sent.*time;
    }
  }
  return stored;
}

void MeshEstimator::set_micro_batch(std::int64_t examples) {
  auto train = train_;
  train.micro_batch = examples;
  auto const batching = make_batching(mesh_, train);
  loads_ = &model_.loads(mesh_, costs_.stage_axis, batching.micro_batches);
  micro_batches_ = batching.micro_batches;
  passes_.clear();
  updates_.clear();
  typical_ = planned_ = costs_.placed->at(static_cast<double>(batching.per_rank));
  auto const& packing = costs_.placed->packing;
  if (packing) take_typical(*packing, batching);
  message_seconds_ = message_seconds();
}

void MeshEstimator::take_typical(Packing const& packing, Batching const& batching) {
  auto const& step = model_.typical(packing, batching, loads_->stages == 1);
  if (!step) return;
  micro_batches_ -= step->skipped;
  typical_ = costs_.placed->at(static_cast<double>(step->lengths.tokens) /
                               static_cast<double>(packing.padded_length));
}

/// Traffic is fetched only a bucket ahead, so it is wholly hidden only where it is much shorter.
/// Of the powers, cubes come nearest to the plans; squares would put sharded weights 7% too slow.
double MeshEstimator::together(double compute, double traffic) const {
  bool const overlaps = machine_.target.kind == Target::Kind::cuda && costs_.storage.overlap;
  auto const cube = [](double seconds) { return seconds * seconds * seconds; };
  return overlaps && traffic > 0 ? std::cbrt(cube(compute) + cube(traffic)) : compute + traffic;
}

MeshEstimator::UnitSeconds MeshEstimator::seconds_of(std::size_t unit, double replayed,
                                                     Space activation_space) const {
  auto const& cost = typical_[unit];
  auto const& stored = stored_[unit];
  auto forward = cost.forward;
  auto backward = cost.backward + replayed * cost.replay;
  if (activation_space != Space::device) {
    auto const& link = activation_space == Space::host ? machine_.host : machine_.disk;
    forward = std::max(forward, cost.layer_inputs / link.bandwidth);
    backward = std::max(backward, cost.layer_inputs / link.bandwidth);
  }
  auto const each =
      together(forward, stored.each_forward) + together(backward, stored.each_backward);
  return {each, together(forward, stored.each_forward + stored.first_forward) +
                    together(backward, stored.each_backward + stored.last_backward) - each +
                    stored.after_backward};
}

double MeshEstimator::update_seconds(Stored const& stored, Space state_space) const {
  auto const bytes = stored.state_bytes + stored.updated_bytes;
  if (state_space == Space::host) return bytes / machine_.host.bandwidth;
  if (state_space == Space::disk) return 2 * stored.state_bytes / machine_.disk.bandwidth;
  return (bytes + stored.updated_bytes) / machine_.memory_bandwidth.at(bytes);
}

/// Of what one chunk hands to the next.
double MeshEstimator::message_seconds() const {
  if (loads_->stages == 1) return 0;
  auto const bytes = std::ranges::max(typical_, {}, &UnitCost::layer_inputs).layer_inputs;
  return link_seconds(CollectiveKind::send, costs_.stage_axis, bytes);
}

/// The most that any of a stage's units needs while it runs.
double MeshEstimator::working_bytes(StageLoad const& stage, Replaying const& replaying) const {
  double most = 0;
  for (std::size_t unit = 0; unit < stored_.size(); ++unit) {
    if (stage.units[unit] == 0) continue;
    most = std::max(most, stored_[unit].passing_bytes + planned_[unit].working +
                              std::min(1.0, replaying.bytes) * planned_[unit].replayed);
  }
  return most;
}

MeshEstimator::StageCost MeshEstimator::passes_of(StageLoad const& stage,
                                                  std::vector<UnitSeconds> const& seconds,
                                                  Replaying const& replaying,
                                                  Space activation_space) const {
  StageCost sum;
  for (std::size_t unit = 0; unit < stored_.size(); ++unit) {
    sum.seconds.each += stage.units[unit] * seconds[unit].each;
    sum.seconds.once += stage.units[unit] * seconds[unit].once;
    sum.device += stage.units[unit] * stored_[unit].weight_bytes;
  }
  double most_kept = 0;
  double most_moved = 0;
  for (auto const& [awaiting_backward, awaiting_weight_gradients] : stage.peaks) {
    double kept = 0;
    double moved = 0;
    for (std::size_t unit = 0; unit < planned_.size(); ++unit) {
      auto const& cost = planned_[unit];
      auto const own = std::max(0.0, std::lerp(cost.kept, cost.least_kept, replaying.bytes));
      auto const away = activation_space == Space::device ? 0 : std::min(own, cost.layer_inputs);
      kept +=
          awaiting_backward[unit] * (own - away) + awaiting_weight_gradients[unit] * cost.put_off;
      moved += awaiting_backward[unit] * away;
    }
    most_kept = std::max(most_kept, kept);
    most_moved = std::max(most_moved, moved);
  }
  sum.device += staging_bytes_ + working_bytes(stage, replaying) + most_kept;
  if (activation_space == Space::host) sum.host = most_moved;
  return sum;
}

MeshEstimator::StageCost MeshEstimator::update_of(StageLoad const& stage, Space state_space) const {
  StageCost sum;
  for (std::size_t unit = 0; unit < stored_.size(); ++unit) {
    sum.seconds.once += stage.units[unit] * update_seconds(stored_[unit], state_space);
    if (state_space != Space::disk)
      (state_space == Space::host ? sum.host : sum.device) +=
          stage.units[unit] * stored_[unit].state_bytes;
  }
  return sum;
}

std::vector<MeshEstimator::StageCost> const& MeshEstimator::passes(Replaying const& replaying,
                                                                   Space activation_space) {
  auto& stages = passes_[{replaying.bytes, replaying.seconds, activation_space}];
  if (!stages.empty()) return stages;
  std::vector<UnitSeconds> seconds;
  seconds.reserve(stored_.size());
  for (std::size_t unit = 0; unit < stored_.size(); ++unit)
    seconds.push_back(seconds_of(unit, replaying.seconds, activation_space));
  for (auto const& stage : loads_->heaviest)
    stages.push_back(passes_of(stage, seconds, replaying, activation_space));
  return stages;
}

std::vector<MeshEstimator::StageCost> const& MeshEstimator::updates(Space state_space) {
  auto& stages = updates_[state_space];
  if (!stages.empty()) return stages;
  for (auto const& stage : loads_->heaviest) stages.push_back(update_of(stage, state_space));
  return stages;
}

Estimate MeshEstimator::estimate(Replaying const& replaying, Space activation_space,
                                 Space state_space) {
  auto const& of_passes = passes(replaying, activation_space);
  auto const& of_updates = updates(state_space);
  bool const device_is_host = machine_.target.kind != Target::Kind::cuda;
  Estimate result;
  UnitSeconds slowest;
  for (std::size_t stage = 0; stage < of_passes.size(); ++stage) {
    auto const& pass = of_passes[stage];
    auto const& update = of_updates[stage];
    slowest = {std::max(slowest.each, pass.seconds.each),
               std::max(slowest.once, pass.seconds.once + update.seconds.once)};
    auto const device = pass.device + update.device;
    result.device = std::max(result.device, device + library_bytes_);
    result.host = std::max(result.host, pass.host + update.host + (device_is_host ? device : 0));
  }
  // Little of a chunk's messages is hidden, since the next chunk waits for them.
  auto const chunks = static_cast<double>(loads_->chunks);
  auto const handovers = chunks + micro_batches_ * chunks / static_cast<double>(loads_->stages);
  auto const messages = 2 * handovers * message_seconds_;
  result.seconds = (micro_batches_ + loads_->bubble) * slowest.each + slowest.once + messages;
  return result;
}

}  // namespace keel
