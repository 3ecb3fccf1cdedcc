#include "plan/sharding/mesh_layout.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "plan/sharding/units.hpp"

namespace keel {
namespace {

[[noreturn]] void refuse(MeshAxis const& axis, std::string const& fault) {
  throw InputError(axis.options.position(),
                   fmt::format("layout '{}' {}", axis.layout->name, fault));
}

void check_placements(MeshAxis const& axis, AxisLayout const& layout,
                      LayoutProblem const& problem) {
  std::map<std::string, Shape const*> shapes;
  for (auto const& tensor : problem.tensors) shapes[tensor.name] = &tensor.type.shape;
  for (auto const& [name, placement] : layout.placements) {
    auto const found = shapes.find(name);
    if (found == shapes.end())
      refuse(axis, "places '" + name + "', which the model does not have.");
    if (placement.is_partial()) refuse(axis, "calls '" + name + "' partial; only results can be.");
    auto const& shape = *found->second;
    if (placement.is_split() && (placement.dim < 0 || placement.dim >= std::ssize(shape))) {
      refuse(axis, fmt::format("splits dimension {} of {}, whose shape is {}.", placement.dim, name,
                               to_string(shape)));
    }
  }
}

void check_order(MeshAxis const& axis, Stages const& stages, int micro_batches) {
  constexpr int phases = 3;
  int const chunks = stages.chunk_of_unit.back() + 1;
  std::vector<bool> seen(std::size_t{phases} * chunks * micro_batches, false);
  for (int stage = 0; stage < axis.degree; ++stage) {
    for (auto const& segment : stages.order[stage]) {
      auto const [chunk, micro_batch, backward, half] = segment;
      if (half && (!backward || half == Phase::forward))
        refuse(axis, "gives a segment a `half` that is no half of a backward pass.");
      bool is_new = chunk >= 0 && chunk < chunks && chunk % axis.degree == stage &&
                    micro_batch >= 0 && micro_batch < micro_batches;
      for (int phase = 0; is_new && phase < phases; ++phase) {
        if (!runs(segment, static_cast<Phase>(phase))) continue;
        auto const index =
            (static_cast<std::size_t>(chunk) * micro_batches + micro_batch) * phases + phase;
        is_new = !seen[index];
        seen[index] = true;
      }
      if (is_new) continue;
      refuse(axis, fmt::format("gives stage {} chunk {} of micro-batch {}, which is not its own "
                               "or comes twice.",
                               stage, chunk, micro_batch));
    }
  }
  if (std::find(seen.begin(), seen.end(), false) != seen.end()) {
    refuse(axis, "leaves out a forward or backward pass of some chunk and micro-batch.");
  }
}

void check_stages(MeshAxis const& axis, AxisLayout const& layout, Stages const& stages,
                  LayoutProblem const& problem) {
  bool const places = !layout.placements.empty() || layout.splits || axis.layout->splits_batch;
  if (places || layout.storage || layout.joins_storage) {
    refuse(axis, "makes stages, so it cannot also place tensors or split the batch.");
  }
  auto const& cuts = stages.chunk_of_unit;
  auto const jumps = [](int a, int b) { return b != a && b != a + 1; };
  if (cuts.size() != problem.units.size() || cuts.front() != 0 ||
      std::adjacent_find(cuts.begin(), cuts.end(), jumps) != cuts.end()) {
    refuse(axis, fmt::format("must give each of the {} units a chunk, from 0 up without gaps.",
                             problem.units.size()));
  }
  int const chunks = cuts.back() + 1;
  if (std::ssize(stages.order) != axis.degree || chunks < axis.degree) {
    refuse(axis, fmt::format("must give each of its {} stages a chunk and an order.", axis.degree));
  }
  check_order(axis, stages, problem.micro_batches);
}

void check_storage(MeshAxis const& axis, BucketStorage const& storage) {
  if (!axis.layout->splits_batch && !axis.layout->splits_tokens)
    refuse(axis, "stores buckets, so it must split the batch or the tokens.");
  if ((storage.shard_parameters && !storage.shard_gradients) ||
      (storage.shard_gradients && !storage.shard_state)) {
    refuse(axis, "must shard state before gradients, and gradients before parameters.");
  }
}

std::vector<Segment> plain_order(int micro_batches) {
  std::vector<Segment> order;
  for (int micro_batch = 0; micro_batch < micro_batches; ++micro_batch) {
    order.push_back({0, micro_batch, false});
    order.push_back({0, micro_batch, true});
  }
  return order;
}

void take_stages(MeshLayout& result, int axis, Stages stages, Units const& units) {
  result.stage_axis = axis;
  result.stages = static_cast<int>(stages.order.size());
  result.chunks = stages.chunk_of_unit.back() + 1;
  for (std::size_t node = 0; node < units.of_node.size(); ++node)
    result.chunk_of_node[node] = stages.chunk_of_unit[units.of_node[node]];
  result.order = std::move(stages.order);
  for (auto const& segments : result.order) {
    for (auto const& segment : segments) result.runs_halves_apart |= segment.half.has_value();
  }
}

}  // namespace

LayoutProblem layout_problem(Job const& job) {
  auto const& graph = job.graph;
  LayoutProblem problem{.micro_batches = job.batching.micro_batches};
  for (auto const& input : graph.inputs) {
    auto const& tensor = graph.tensors[input.tensor];
    problem.tensors.push_back({tensor.name, tensor.type});
  }
  for (auto const& parameter : graph.parameters) {
    auto const& tensor = graph.tensors[parameter.tensor];
    problem.tensors.push_back({tensor.name, tensor.type, true, parameter.split_hint,
                               parameter.even_dims, parameter.experts});
  }
  return problem;
}

AxisLayout arrange_axis(MeshAxis const& axis, LayoutProblem& problem) {
  problem.options = axis.options;
  problem.degree = axis.degree;
  auto layout = axis.layout->arrange(problem);
  check_placements(axis, layout, problem);
  if (layout.storage || layout.joins_storage)
    check_storage(axis, layout.storage.value_or(BucketStorage{}));
  if (layout.stages) check_stages(axis, layout, *layout.stages, problem);
  return layout;
}

MeshLayout arrange(Job const& job, std::vector<ParameterPolicy> const& policies) {
  auto problem = layout_problem(job);
  MeshLayout result;
  result.order = {plain_order(job.batching.micro_batches)};
  result.chunk_of_node.assign(job.graph.nodes.size(), 0);

  bool storage_is_settled = false;
  for (int index = 0; index < std::ssize(job.mesh.axes); ++index) {
    auto const& axis = job.mesh.axes[index];
    auto const units = make_units(job, policies, axis.layout->cuts_inside_layers);
    problem.units = units.list;
    auto& layout = result.axes.emplace_back(arrange_axis(axis, problem));
    if ((layout.storage || layout.joins_storage) && axis.degree > 1)
      result.storage_axes.insert(result.storage_axes.begin(), index);
    if (layout.storage) {
      if (storage_is_settled && axis.degree > 1) refuse(axis, "is the second to store buckets.");
      if (!storage_is_settled) result.storage = *layout.storage;
      storage_is_settled = storage_is_settled || axis.degree > 1;
    }
    if (layout.stages) {
      if (result.stage_axis >= 0) refuse(axis, "is the second to make stages.");
      take_stages(result, index, *std::exchange(layout.stages, std::nullopt), units);
    }
  }
  return result;
}

}  // namespace keel
