#include "plan/design/arrange.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>
#include <tuple>

#include "graph/heads.hpp"
#include "graph/queries.hpp"

namespace keel {
namespace {

[[noreturn]] void refuse(MeshAxis const& axis, std::string const& fault) {
  throw InputError(axis.options.position(),
                   fmt::format("layout '{}' {}", axis.layout->name, fault));
}

/// No cut may fall between a head and its loss, which run together, a few tokens at a time.
int last_unit_of(Graph const& graph) {
  auto const heads = find_heads(graph);
  if (heads.empty()) return std::max(0, static_cast<int>(graph.units.size()) - 1);
  return graph.nodes[heads.front().nodes.front()].unit;
}

LayoutProblem describe(Job const& job, int last_unit) {
  auto const& graph = job.graph;
  LayoutProblem problem{.micro_batches = job.batching.micro_batches};
  for (auto const& input : graph.inputs) {
    auto const& tensor = graph.tensors[input.tensor];
    problem.tensors.push_back({tensor.name, tensor.type});
  }
  for (auto const& parameter : graph.parameters) {
    auto const& tensor = graph.tensors[parameter.tensor];
    problem.tensors.push_back(
        {tensor.name, tensor.type, true, parameter.split_hint, parameter.even_dims});
  }
  for (int unit = 0; unit <= last_unit; ++unit) problem.units.push_back({graph.units.at(unit)});
  for (auto const& node : graph.nodes) {
    auto const site = site_of(graph, node);
    problem.units[std::min(node.unit, last_unit)].flops +=
        count_flops(node.op->flops, site, site.outputs);
  }
  return problem;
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

void check_stages(MeshAxis const& axis, AxisLayout const& layout, Stages const& stages,
                  LayoutProblem const& problem) {
  if (!layout.placements.empty() || layout.storage || layout.splits || axis.layout->splits_batch) {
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
  std::set<std::tuple<int, int, bool>> seen;
  for (int stage = 0; stage < axis.degree; ++stage) {
    for (auto const& [chunk, micro_batch, backward, half] : stages.order[stage]) {
      if (chunk < 0 || chunk >= chunks || chunk % axis.degree != stage || micro_batch < 0 ||
          micro_batch >= problem.micro_batches ||
          !seen.emplace(chunk, micro_batch, backward).second) {
        refuse(axis, fmt::format("gives stage {} chunk {} of micro-batch {}, which is not its own "
                                 "or comes twice.",
                                 stage, chunk, micro_batch));
      }
    }
  }
  if (std::ssize(seen) != std::int64_t{2} * chunks * problem.micro_batches) {
    refuse(axis, "leaves out a forward or backward pass of some chunk and micro-batch.");
  }
}

void check_storage(MeshAxis const& axis, BucketStorage const& storage) {
  if (!axis.layout->splits_batch) refuse(axis, "stores buckets, so it must split the batch.");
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

bool is_same(Segment const& a, Segment const& b) {
  return a.chunk == b.chunk && a.micro_batch == b.micro_batch && a.backward == b.backward;
}

}  // namespace

Arrangement arrange(Job const& job) {
  auto const last_unit = last_unit_of(job.graph);
  auto problem = describe(job, last_unit);
  Arrangement result;
  result.order = {plain_order(job.batching.micro_batches)};
  result.chunk_of_node.assign(job.graph.nodes.size(), 0);

  for (int index = 0; index < std::ssize(job.mesh.axes); ++index) {
    auto const& axis = job.mesh.axes[index];
    problem.options = axis.options;
    problem.degree = axis.degree;
    auto const& layout = result.axes.emplace_back(axis.layout->arrange(problem));
    check_placements(axis, layout, problem);
    if (layout.storage) {
      check_storage(axis, *layout.storage);
      if (result.storage_axis >= 0 && axis.degree > 1)
        refuse(axis, "is the second to store buckets.");
      if (result.storage_axis < 0) result.storage = *layout.storage;
      if (axis.degree > 1) result.storage_axis = index;
    }
    if (layout.stages) {
      auto const& stages = *layout.stages;
      check_stages(axis, layout, stages, problem);
      if (result.stage_axis >= 0) refuse(axis, "is the second to make stages.");
      result.stage_axis = index;
      result.stages = axis.degree;
      result.chunks = stages.chunk_of_unit.back() + 1;
      result.plain_order =
          result.chunks == 1 && std::equal(stages.order[0].begin(), stages.order[0].end(),
                                           result.order[0].begin(), is_same);
      result.order = stages.order;
      for (std::size_t node = 0; node < job.graph.nodes.size(); ++node) {
        result.chunk_of_node[node] =
            stages.chunk_of_unit[std::min(job.graph.nodes[node].unit, last_unit)];
      }
    }
  }
  return result;
}

}  // namespace keel
