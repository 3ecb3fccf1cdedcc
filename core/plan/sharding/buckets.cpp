#include "plan/sharding/buckets.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "base/arithmetic.hpp"
#include "graph/queries.hpp"
#include "plan/sharding/leaves.hpp"
#include "plan/step_kernels.hpp"

namespace keel {
namespace {

/// A cache line of fp32, and enough for tensor cores in 16 bits.
constexpr std::int64_t least_alignment = 16;

struct Usage {
  int first_node = std::numeric_limits<int>::max();
  std::set<int> chunks;
  int terms = 0;  // of its gradient; counted only under train.same_bits
};

/// Under train.same_bits, an optimizer's sums over a parameter must not be taken in parts either.
bool has_one_updater(ParameterPolicy const& policy, Job const& job) {
  return policy.whole_matrix() ||
         (job.batching.same_bits && !policy.frozen && policy.optimizer->sums > 0);
}

bool stores_buckets(MeshLayout const& mesh_layout, int axis) {
  return std::ranges::count(mesh_layout.storage_axes, axis) > 0;
}

/// Also finds the axes on which each parameter's gradient stays partial until the step's end.
std::vector<Usage> find_usage(Job const& job, MeshLayout const& mesh_layout,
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
      used.chunks.insert(mesh_layout.chunk_of_node[node]);
      if (job.batching.same_bits) {
        for (auto const& gradient : gradients_of(graph, graph.nodes[node]))
          used.terms += static_cast<int>(std::ranges::count(gradient.of, input));
      }
      auto const term = gradient_placements(sharding.nodes[node], input);
      for (int axis = 0; axis < std::ssize(term); ++axis) {
        auto& placement = gradients[found->second][axis];
        bool const is_summed = term[axis].is_partial() || sharding.fed[axis].is_split() ||
                               stores_buckets(mesh_layout, axis);
        if (is_summed && !placement.is_split()) placement = Placement::partial();
      }
    }
  }
  for (auto& used : usage) {
    if (used.chunks.empty()) used.chunks.insert(0);
  }
  return usage;
}

Bucket empty_bucket(ParameterPolicy const& policy, Usage const& usage, Placements const& gradient,
                    Job const& job, MeshLayout const& mesh_layout) {
  auto const& mesh = job.mesh;
  auto const alignment = job.batching.same_bits ? step_kernels::squares_block : least_alignment;
  Bucket bucket{.frozen = policy.frozen, .alignment = std::max(alignment, policy.block())};
  if (!policy.frozen) {
    bucket.leaf_axes = leaf_axes(job);
    bucket.uses = std::max(usage.terms, 1);
  }
  std::set<int> stages;
  for (auto const chunk : usage.chunks) stages.insert(mesh_layout.stage_of_chunk(chunk));
  bucket.stages.assign(stages.begin(), stages.end());
  for (auto const placement : gradient) {
    bucket.replicated.push_back(!placement.is_split());
    bucket.partial.push_back(placement.is_partial());
  }
  auto const& storage = mesh_layout.storage;
  bool const shards = policy.frozen ? storage.shard_parameters : storage.shard_state;
  for (auto axis = static_cast<int>(mesh.axes.size()); axis-- > 0;) {
    auto const& layout = *mesh.axes[axis].layout;
    bool const stores = stores_buckets(mesh_layout, axis);
    if (stores && shards && bucket.replicated[axis]) {
      bucket.shard_axes.push_back(axis);
    } else if (bucket.partial[axis] && (stores || layout.splits_batch || layout.splits_tokens)) {
      bucket.replica_axes.push_back(axis);
    }
  }
  return bucket;
}

/// Parameters may share a bucket only if everything that is done to buckets suits them all.
auto sharing_key(Bucket const& bucket, ParameterPolicy const& policy, Usage const& usage,
                 MeshLayout const& mesh_layout) {
  std::string state = to_string(policy.format) + (policy.frozen ? "" : policy.optimizer->name);
  for (auto const& slot : policy.slots) state += " " + slot.name + ":" + to_string(slot.format());
  // A norm's gain gets its gradient in the first half of backward. Together with matrices, which
  // get theirs in the second, its bucket would be reduced after both.
  bool const is_early = mesh_layout.runs_halves_apart && mesh_layout.storage.shard_gradients &&
                        policy.info.role == Role::norm;
  return std::tuple(policy.color, state, usage.chunks, bucket.replicated, bucket.partial, is_early,
                    bucket.uses);
}

std::vector<int> axes_that_split(Bucket const& bucket) {
  std::vector<int> axes;
  for (auto axis = static_cast<int>(bucket.replicated.size()); axis-- > 0;) {
    if (!bucket.replicated[axis]) axes.push_back(axis);
  }
  return axes;
}

/// Gives each whole matrix, the largest first, to the rank with the least to do: among those that
/// share its state, and then among those that hold its parts.
void choose_updaters(std::vector<Bucket>& buckets, std::vector<ParameterPolicy> const& policies,
                     Job const& job) {
  auto const degrees = job.mesh.degrees();
  std::vector<Bucket*> whole;
  for (auto& bucket : buckets) {
    if (has_one_updater(policies[bucket.parameters[0]], job)) whole.push_back(&bucket);
  }
  auto const size = [&](Bucket const* b) {
    return elements(policies[b->parameters[0]].info.shape);
  };
  std::stable_sort(whole.begin(), whole.end(), [&](auto* a, auto* b) { return size(a) > size(b); });

  // By the stage, the coordinates that are settled and the axes that are not.
  std::map<std::tuple<int, std::vector<int>, std::vector<int>>, std::vector<std::int64_t>> loads;
  for (auto* const bucket : whole) {
    bucket->updater.assign(degrees.size(), -1);
    for (auto const& axes : {bucket->shard_axes, axes_that_split(*bucket)}) {
      auto& load = loads[{bucket->stages[0], bucket->updater, axes}];
      std::size_t ranks = 1;
      for (auto const axis : axes) ranks *= degrees[axis];
      load.resize(ranks);
      auto const least = std::min_element(load.begin(), load.end());
      *least += size(bucket);
      auto index = static_cast<int>(least - load.begin());
      for (auto const axis : axes) {
        bucket->updater[axis] = index % degrees[axis];
        index /= degrees[axis];
      }
    }
  }
}

/// The optimizer state that a stage's ranks keep on the device.
class ResidentState {
 public:
  void add(Bucket const& bucket, std::int64_t bytes) {
    if (bucket.updater.empty()) {
      on_all_ += bytes;
      return;
    }
    std::vector<int> owner;
    for (auto const axis : bucket.shard_axes) owner.push_back(bucket.updater[axis]);
    matrices_[bucket.shard_axes][owner] += bytes;
  }

  /// No rank keeps more.
  std::int64_t most() const {
    auto sum = on_all_;
    for (auto const& [axes, by_owner] : matrices_) {
      std::int64_t largest = 0;
      for (auto const& [owner, bytes] : by_owner) largest = std::max(largest, bytes);
      sum += largest;
    }
    return sum;
  }

 private:
  std::int64_t on_all_ = 0;
  std::map<std::vector<int>, std::map<std::vector<int>, std::int64_t>> matrices_;
};

/// Whole buckets stay on the device for as long as `resident` has room for them on every rank.
void place_state(std::vector<Bucket>& buckets, Job const& job,
                 std::vector<ParameterPolicy> const& policies, MeshLayout const& mesh_layout,
                 Sharding const& sharding) {
  std::vector<ResidentState> resident(mesh_layout.stages);
  for (auto& bucket : buckets) {
    if (bucket.frozen) continue;
    auto coord = first_coord(job.mesh.degrees());
    for (auto const axis : bucket.shard_axes)
      coord.coordinates[axis] = bucket.updater.empty() ? 0 : bucket.updater[axis];
    auto const count = lay_out(bucket, job.graph, sharding, coord).count;
    auto const bytes = policies[bucket.parameters[0]].state_bytes(count);

    auto after = resident;
    bool fits = true;
    for (auto const stage : bucket.stages) {
      after[stage].add(bucket, bytes);
      fits = fits && after[stage].most() <= job.optimizer.resident;
    }
    if (fits) resident = std::move(after);
    bucket.state_space = fits ? Space::device : job.optimizer.offload;
  }
}

/// Puts parameters with the same rate and decay side by side, so that one launch can update them.
void gather_alike(std::vector<Bucket>& buckets, std::vector<ParameterPolicy> const& policies) {
  for (auto& bucket : buckets) {
    auto& members = bucket.parameters;
    for (auto rest = members.begin(); rest != members.end();) {
      auto const& attrs = policies[*rest].attrs;
      rest = std::stable_partition(rest + 1, members.end(),
                                   [&](int other) { return policies[other].attrs == attrs; });
    }
  }
}

}  // namespace

bool Bucket::is_updated_at(MeshCoord const& coord) const {
  for (std::size_t axis = 0; axis < updater.size(); ++axis) {
    if (updater[axis] >= 0 && updater[axis] != coord.coordinates[axis]) return false;
  }
  return true;
}

Buckets make_buckets(Job const& job, std::vector<ParameterPolicy> const& policies,
                     MeshLayout const& mesh_layout, Sharding const& sharding) {
  Buckets result;
  auto const usage = find_usage(job, mesh_layout, sharding, result.gradient_placements);
  std::vector<int> order(policies.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](int a, int b) { return usage[a].first_node < usage[b].first_node; });

  struct Open {
    int bucket = -1;
    std::int64_t bytes = 0;
  };
  std::map<decltype(sharing_key({}, {}, {}, {})), Open> open;
  auto const coord = first_coord(job.mesh.degrees());
  result.bucket_of.resize(policies.size());
  for (auto const parameter : order) {
    auto const& policy = policies[parameter];
    auto const& placements = result.gradient_placements[parameter];
    auto const bytes =
        elements(box_of(policy.info.shape, placements, coord).shape) * size_of(DType::f32);
    auto bucket = empty_bucket(policy, usage[parameter], placements, job, mesh_layout);
    auto& current = open[sharing_key(bucket, policy, usage[parameter], mesh_layout)];
    if (current.bucket < 0 || has_one_updater(policy, job) || bucket.uses > 1 ||
        current.bytes + bytes > mesh_layout.storage.bucket_bytes) {
      current = {static_cast<int>(result.list.size())};
      result.list.push_back(std::move(bucket));
    }
    current.bytes += bytes;
    result.list[current.bucket].parameters.push_back(parameter);
    result.bucket_of[parameter] = current.bucket;
  }

  if (job.target.kind == Target::Kind::cuda) gather_alike(result.list, policies);
  choose_updaters(result.list, policies, job);
  if (job.optimizer.offload != Space::device) {
    place_state(result.list, job, policies, mesh_layout, sharding);
  }
  return result;
}

BucketLayout lay_out(Bucket const& bucket, Graph const& graph, Sharding const& sharding,
                     MeshCoord const& coord) {
  BucketLayout layout;
  for (auto const parameter : bucket.parameters) {
    auto const tensor = graph.parameters[parameter].tensor;
    layout.boxes.push_back(
        box_of(graph.tensors[tensor].type.shape, sharding.tensors[tensor], coord));
    layout.offsets.push_back(layout.size);
    layout.size += round_up(elements(layout.boxes.back().shape), bucket.alignment);
  }
  if (bucket.updater.empty() || !bucket.leaf_axes.empty()) {
    auto unit = bucket.alignment;
    for (auto const axis : bucket.leaf_axes.empty() ? bucket.shard_axes : bucket.leaf_axes)
      unit *= coord.degrees[axis];
    layout.size = round_up(layout.size, unit);
  }

  layout.count = layout.size;
  for (auto const axis : bucket.shard_axes) {
    auto const degree = coord.degrees[axis];
    auto const coordinate = coord.coordinates[axis];
    std::vector counts(degree, bucket.updater.empty() ? layout.count / degree : 0);
    if (!bucket.updater.empty()) counts[bucket.updater[axis]] = layout.count;
    layout.begin = std::accumulate(counts.begin(), counts.begin() + coordinate, layout.begin);
    layout.count = counts[coordinate];
    layout.cuts.push_back({axis, std::move(counts), layout.begin, layout.count});
  }
  return layout;
}

}  // namespace keel
