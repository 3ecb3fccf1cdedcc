#include "plan/design/buckets.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "base/arithmetic.hpp"

namespace keel {
namespace {

/// A cache line of fp32, and enough for tensor cores in 16 bits.
constexpr std::int64_t parameter_alignment = 16;

struct Usage {
  int first_node = std::numeric_limits<int>::max();
  std::set<int> chunks;
};

/// Also finds the axes on which each parameter's gradient stays partial until the step's end.
std::vector<Usage> find_usage(Job const& job, Arrangement const& arrangement,
                              Sharding const& sharding, std::vector<Placements>& gradients) {
  auto const& graph = job.graph;
  std::map<TensorId, int> parameter_of;
  for (auto const& parameter : graph.parameters) {
    parameter_of[parameter.tensor] = static_cast<int>(gradients.size());
    gradients.push_back(sharding.tensors[parameter.tensor]);
  }
  std::vector<Usage> usage(graph.parameters.size());
  for (int node = 0; node < std::ssize(graph.nodes); ++node) {
    for (int input = 0; input < std::ssize(graph.nodes[node].inputs); ++input) {
      auto const found = parameter_of.find(graph.nodes[node].inputs[input]);
      if (found == parameter_of.end()) continue;
      auto& used = usage[found->second];
      used.first_node = std::min(used.first_node, node);
      used.chunks.insert(arrangement.chunk_of_node[node]);
      auto const term = gradient_placements(sharding.nodes[node], input);
      for (std::size_t axis = 0; axis < term.size(); ++axis) {
        auto& placement = gradients[found->second][axis];
        if (!placement.is_split() && (term[axis].is_partial() || sharding.fed[axis].is_split())) {
          placement = Placement::partial();
        }
      }
    }
  }
  for (auto& used : usage) {
    if (used.chunks.empty()) used.chunks.insert(0);
  }
  return usage;
}

Bucket empty_bucket(ParameterPolicy const& policy, Usage const& usage, Placements const& gradient,
                    Arrangement const& arrangement) {
  Bucket bucket{.frozen = policy.frozen};
  std::set<int> stages;
  for (auto const chunk : usage.chunks) stages.insert(arrangement.stage_of_chunk(chunk));
  bucket.stages.assign(stages.begin(), stages.end());
  for (auto const placement : gradient) {
    bucket.replicated.push_back(!placement.is_split());
    bucket.partial.push_back(placement.is_partial());
  }
  auto const& storage = arrangement.storage;
  bucket.sharded = arrangement.storage_axis >= 0 && bucket.replicated[arrangement.storage_axis] &&
                   (policy.frozen ? storage.shard_parameters : storage.shard_state);
  return bucket;
}

/// Parameters may share a bucket only if everything that is done to buckets suits them all.
auto sharing_key(Bucket const& bucket, ParameterPolicy const& policy, Usage const& usage) {
  std::string state = policy.frozen ? "" : policy.optimizer->name;
  for (auto const& slot : policy.slots) state += " " + slot.name + ":" + to_string(slot.dtype);
  return std::tuple(policy.color, state, usage.chunks, bucket.replicated, bucket.partial);
}

void choose_owners(std::vector<Bucket>& buckets, std::vector<ParameterPolicy> const& policies,
                   int stages, int degree) {
  std::vector<Bucket*> whole;
  for (auto& bucket : buckets) {
    if (bucket.sharded && policies[bucket.parameters[0]].whole_matrix()) whole.push_back(&bucket);
  }
  auto const size = [&](Bucket const* b) {
    return elements(policies[b->parameters[0]].info.shape);
  };
  std::stable_sort(whole.begin(), whole.end(), [&](auto* a, auto* b) { return size(a) > size(b); });
  std::vector loads(stages, std::vector<std::int64_t>(degree, 0));
  for (auto* const bucket : whole) {
    auto& load = loads[bucket->stages[0]];
    auto const least = std::min_element(load.begin(), load.end());
    bucket->whole_owner = static_cast<int>(least - load.begin());
    *least += size(bucket);
  }
}

/// Whole buckets stay on the device for as long as `resident` has room for them on every rank.
void place_state(std::vector<Bucket>& buckets, Job const& job,
                 std::vector<ParameterPolicy> const& policies, Arrangement const& arrangement,
                 Sharding const& sharding) {
  auto const first = first_seat(job.mesh.degrees());
  auto const axis = arrangement.storage_axis;
  std::vector resident(arrangement.stages,
                       std::vector<std::int64_t>(axis < 0 ? 1 : first.degrees[axis], 0));
  for (auto& bucket : buckets) {
    if (bucket.frozen) continue;
    auto const owner = bucket.whole_owner;
    auto const seat = owner < 0 ? first : first.moved(axis, owner);
    auto const count = lay_out(bucket, job.graph, sharding, axis, seat).count;
    auto const& policy = policies[bucket.parameters[0]];
    std::int64_t bytes = job.precision == DType::f32 ? 0 : count * size_of(DType::f32);
    for (auto const& slot : policy.slots)
      bytes += slot_elements(policy, slot, count) * size_of(slot.dtype);

    auto after = resident;
    bool fits = true;
    for (auto const stage : bucket.stages) {
      for (int rank = 0; rank < std::ssize(after[stage]); ++rank) {
        if (owner < 0 || rank == owner) after[stage][rank] += bytes;
        fits = fits && after[stage][rank] <= job.optimizer.resident;
      }
    }
    if (fits) resident = std::move(after);
    bucket.state_space = fits ? Space::device : job.optimizer.offload;
  }
}

}  // namespace

Buckets make_buckets(Job const& job, std::vector<ParameterPolicy> const& policies,
                     Arrangement const& arrangement, Sharding const& sharding) {
  Buckets result;
  auto const usage = find_usage(job, arrangement, sharding, result.gradient_placements);
  std::vector<int> order(policies.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](int a, int b) { return usage[a].first_node < usage[b].first_node; });

  struct Open {
    int bucket = -1;
    std::int64_t bytes = 0;
  };
  std::map<decltype(sharing_key({}, {}, {})), Open> open;
  auto const seat = first_seat(job.mesh.degrees());
  result.bucket_of.resize(policies.size());
  for (auto const parameter : order) {
    auto const& policy = policies[parameter];
    auto const& placements = result.gradient_placements[parameter];
    auto const bytes =
        elements(window_of(policy.info.shape, placements, seat).shape) * size_of(DType::f32);
    auto bucket = empty_bucket(policy, usage[parameter], placements, arrangement);
    auto& current = open[sharing_key(bucket, policy, usage[parameter])];
    if (current.bucket < 0 || policy.whole_matrix() ||
        current.bytes + bytes > arrangement.storage.bucket_bytes) {
      current = {static_cast<int>(result.list.size())};
      result.list.push_back(std::move(bucket));
    }
    current.bytes += bytes;
    result.list[current.bucket].parameters.push_back(parameter);
    result.bucket_of[parameter] = current.bucket;
  }

  if (arrangement.storage_axis >= 0) {
    choose_owners(result.list, policies, arrangement.stages,
                  seat.degrees[arrangement.storage_axis]);
  }
  if (job.optimizer.offload != Space::device) {
    place_state(result.list, job, policies, arrangement, sharding);
  }
  return result;
}

BucketLayout lay_out(Bucket const& bucket, Graph const& graph, Sharding const& sharding,
                     int storage_axis, Seat const& seat) {
  BucketLayout layout;
  for (auto const parameter : bucket.parameters) {
    auto const tensor = graph.parameters[parameter].tensor;
    layout.windows.push_back(
        window_of(graph.tensors[tensor].type.shape, sharding.tensors[tensor], seat));
    layout.offsets.push_back(layout.size);
    layout.size += round_up(elements(layout.windows.back().shape), parameter_alignment);
  }
  layout.count = layout.size;
  if (!bucket.sharded) return layout;

  auto const degree = seat.degrees[storage_axis];
  auto const coordinate = seat.coordinates[storage_axis];
  if (bucket.whole_owner >= 0) {
    layout.ranges.assign(degree, 0);
    layout.ranges[bucket.whole_owner] = layout.size;
  } else {
    layout.size = round_up(layout.size, parameter_alignment * degree);
    layout.ranges.assign(degree, layout.size / degree);
  }
  layout.begin =
      std::accumulate(layout.ranges.begin(), layout.ranges.begin() + coordinate, std::int64_t{0});
  layout.count = layout.ranges[coordinate];
  return layout;
}

std::int64_t slot_elements(ParameterPolicy const& policy, Slot const& slot, std::int64_t count) {
  if (!policy.whole_matrix() || count == 0) return count;
  return elements(slot.shape.empty() ? policy.info.shape : slot.shape);
}

}  // namespace keel
