#include "run/tune/model_costs.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "plan/first_passes.hpp"
#include "plan/simulate/machine_pace.hpp"
#include "plan/simulate/node_seconds.hpp"
#include "plan/step/passes.hpp"
#include "run/experiment/experiment.hpp"
#include "run/tune/short_model.hpp"

namespace keel {
namespace {

/// Costs are worked out for micro-batches of 1, of this many examples, of its square, and so on.
constexpr std::int64_t size_ratio = 8;
/// That ends once an example costs at least this share of what it did at the size before.
constexpr double no_longer_gaining = 0.85;
/// After so many micro-batches for each stage, more only lengthen a pipeline's steady state.
constexpr int rounds_that_settle = 4;

template <class Memo, class Make>
auto const& remembered(Memo& memo, std::string const& key, Make const& make) {
  auto found = memo.find(key);
  if (found == memo.end()) {
    try {
      found = memo.emplace(key, make()).first;
    } catch (InputError const&) {
      found = memo.emplace(key, std::current_exception()).first;
    }
  }
  if (found->second.index() == 1) std::rethrow_exception(std::get<1>(found->second));
  return std::get<0>(found->second);
}

std::string name_with_options(MeshAxis const& axis) { return axis.name + to_string(axis.options); }

bool places_tensors(MeshAxis const& axis, AxisLayout const& layout) {
  return axis.degree > 1 && (!layout.placements.empty() || layout.splits ||
                             layout.scatter_dim >= 0 || axis.layout->splits_tokens);
}

double seconds_in(std::vector<UnitCost> const& costs) {
  double sum = 0;
  for (auto const& cost : costs) sum += cost.forward + cost.backward;
  return sum;
}

/// As the recompute pass leaves a step that keeps everything.
StepGraph with_joined_kernels(StepGraph step, ShardedJob const& sharded) {
  step = join_neighbours(std::move(step), sharded, Joined::gradients);
  return join_neighbours(std::move(step), sharded, Joined::forward_ops);
}

Spec on_one_rank(Spec spec) {
  spec.parallel.clear();
  spec.train.micro_batch = 1;
  spec.train.same_bits = false;
  spec.recompute.offload = spec.optimizer.offload = Space::device;
  spec.recompute.partition.clear();
  return spec;
}

}  // namespace

std::vector<UnitCost> PlacedCosts::at(double examples) const {
  auto above = std::next(by_examples.begin());
  while (above->first < examples && std::next(above) != by_examples.end()) ++above;
  auto const below = std::prev(above);
  auto const way = (examples - below->first) / (above->first - below->first);
  std::vector<UnitCost> costs(below->second.size());
  for (std::size_t unit = 0; unit < costs.size(); ++unit) {
    auto const& small = below->second[unit];
    auto const& large = above->second[unit];
    // Below one example, a line that is steeper than proportion would fall below zero.
    bool const falls_too_far =
        examples < 1 && seconds_in({large}) > above->first * seconds_in({small});
    costs[unit].add(small, falls_too_far ? examples : 1 - way);
    costs[unit].add(large, falls_too_far ? 0 : way);
  }
  return costs;
}

ModelCosts::ModelCosts(Experiment const& experiment, ExampleSizes const& sizes,
                       MachineProfile const& machine)
    : experiment_(experiment),
      sizes_(sizes),
      machine_(machine),
      plain_(experiment.job(on_one_rank(experiment.spec()), 1, machine.target)),
      policies_(make_policies(plain_)) {
  if (!sizes.empty()) document_length_ = mean_document_length(sizes);
  for (auto const& policy : policies_) policy_named_[policy.info.name] = &policy;

  auto const twins = shorten(built_for(1)).twin_of_node;
  auto const finest = make_units(plain_, policies_, true);
  std::map<int, int> number_of;  // for each of the finest units that is kept
  for (int node = 0; node < std::ssize(twins); ++node) {
    if (twins[node] != node) continue;
    auto const unit = number_of.try_emplace(finest.of_node[node], number_of.size()).first->second;
    units_.of_node[plain_.graph.nodes[node].name] = unit;
    nodes_of_unit_.resize(number_of.size());
    ++nodes_of_unit_[unit];
  }
  units_.count = static_cast<int>(number_of.size());
  views_[true] = view_of(finest, twins);
  views_[false] = view_of(make_units(plain_, policies_, false), twins);

  UnitCounts all(units_.count);
  for (auto const& counts : views_[true].counts)
    std::ranges::transform(all, counts, all.begin(), std::plus());
  unstaged_ = single_stage(all);
}

/// The short model cannot be matched against the optimizer's groups, so it carries their effect.
Graph ModelCosts::built_for(std::int64_t examples) const {
  auto spec = on_one_rank(experiment_.spec());
  spec.train.micro_batch = spec.train.batch = examples;
  auto graph = experiment_.job(spec, 1, machine_.target).graph;
  for (std::size_t index = 0; index < policies_.size(); ++index)
    graph.parameters[index].frozen = policies_[index].frozen;
  return graph;
}

ModelCosts::LayoutView ModelCosts::view_of(Units const& units,
                                           std::vector<int> const& twins) const {
  LayoutView view{layout_problem(plain_), std::vector(units.list.size(), UnitCounts(units_.count))};
  view.problem.units = units.list;
  for (std::size_t node = 0; node < twins.size(); ++node) {
    auto const unit = units_.of_node.at(plain_.graph.nodes[twins[node]].name);
    view.counts[units.of_node[node]][unit] += 1 / nodes_of_unit_[unit];
  }
  return view;
}

AxisLayout ModelCosts::answer(MeshAxis const& axis, int micro_batches) {
  auto& problem = views_.at(axis.layout->cuts_inside_layers).problem;
  problem.micro_batches = micro_batches;
  return arrange_axis(axis, problem);
}

MeshCosts ModelCosts::on(Mesh const& mesh) {
  MeshCosts costs;
  std::vector<int> placing;
  std::string key;
  bool storage_is_settled = false;
  for (int index = 0; index < std::ssize(mesh.axes); ++index) {
    auto const& axis = mesh.axes[index];
    auto const name = name_with_options(axis);
    auto const& layout = remembered(answers_, name, [&] { return answer(axis, 1); });
    costs.stores.push_back(layout.storage || layout.joins_storage);
    if (layout.storage && !storage_is_settled) {
      costs.storage = *layout.storage;
      storage_is_settled = axis.degree > 1;
    }
    if (layout.stages) costs.stage_axis = index;
    bool const places = places_tensors(axis, layout);
    costs.bit_of_axis.push_back(places ? 1U << placing.size() : 0);
    if (places) placing.push_back(index);
    // An axis's links depend on the axes inside it.
    if (!placing.empty() && axis.degree > 1) key += places ? name : std::to_string(axis.degree);
  }
  costs.placed = &remembered(placed_, key, [&] { return place(mesh, placing); });
  return costs;
}

StageLoads const& ModelCosts::loads(Mesh const& mesh, int stage_axis, int micro_batches) {
  if (stage_axis < 0) return unstaged_;
  auto const& axis = mesh.axes[stage_axis];
  auto const played =
      std::min(micro_batches, rounds_that_settle * axis.degree + micro_batches % axis.degree);
  return remembered(loads_, fmt::format("{} {}", name_with_options(axis), played), [&] {
    auto const stages = answer(axis, played).stages;
    auto const& [problem, counts] = views_.at(axis.layout->cuts_inside_layers);
    return stages ? stage_loads(*stages, problem, counts) : unstaged_;
  });
}

std::optional<TypicalStep> const& ModelCosts::typical(Packing const& like, Batching const& batching,
                                                      bool skips) {
  auto const [entry, is_new] = typical_.try_emplace({batching.all_ranks, batching.per_rank, skips});
  if (is_new) {
    Packing const packing{.padded_length = like.padded_length,
                          .rows = batching.all_ranks / batching.per_rank,
                          .capacity = batching.per_rank * like.padded_length,
                          .deals = like.deals,
                          .skips = skips};
    entry->second = typical_step(packing, batching, sizes_);
  }
  return entry->second;
}

/// On a mesh of only those axes, whose layouts answer as they did for the whole model.
ShardedJob ModelCosts::short_job(Mesh const& mesh, std::vector<int> const& axes,
                                 std::int64_t examples) {
  Job job{.catalog = plain_.catalog,
          .precision = plain_.precision,
          .optimizer = plain_.optimizer,
          .target = plain_.target,
          .pack = plain_.pack};
  job.optimizer.groups.clear();
  for (auto const index : axes) {
    auto& axis = job.mesh.axes.emplace_back(mesh.axes[index]);
    auto const name = name_with_options(axis);
    auto& layout = short_layouts_[name] = *axis.layout;
    layout.arrange = [&whole = std::get<0>(answers_.at(name))](LayoutProblem const& problem) {
      AxisLayout cut{{}, whole.scatter_dim, whole.splits};
      for (auto const& tensor : problem.tensors) {
        auto const found = whole.placements.find(tensor.name);
        if (found != whole.placements.end()) cut.placements.insert(*found);
      }
      return cut;
    };
    axis.layout = &layout;
  }
  job.batching = {1, examples, examples};
  for (auto const& axis : job.mesh.axes)
    job.batching.all_ranks *= axis.layout->splits_batch ? axis.degree : 1;
  job.batching.batch = job.batching.all_ranks;

  auto const [graph, is_new] = short_graphs_.try_emplace(job.batching.all_ranks);
  if (is_new) {
    graph->second = shorten(built_for(graph->first)).graph;
    work_ += std::ssize(plain_.graph.nodes);
  }
  job.graph = graph->second;
  std::vector<std::string> notes;
  return shard_job(std::move(job), notes);
}

std::vector<UnitCost> ModelCosts::costs_of(StepGraph const& step, ShardedJob const& sharded,
                                           Mesh const& mesh, std::vector<int> const& axes,
                                           UnitIndex const& units) {
  work_ += std::ssize(step.nodes);
  auto const pace = machine_pace(machine_, experiment_.spec().train, mesh);
  return unit_costs(step, sharded, units, [&](StepNode const& node) {
    NodeTime time;
    for (auto& instruction : stand_ins(node, step, sharded, document_length_)) {
      auto* const collective = std::get_if<Collective>(&instruction.action);
      if (collective != nullptr) time.axis = collective->axis = axes[collective->axis];
      bool const overlaps = collective != nullptr && pace.collectives_overlap;
      (overlaps ? time.traffic : time.compute) += pace.seconds({}, instruction);
    }
    return time;
  });
}

std::vector<std::vector<WeightCost>> ModelCosts::weights_of(ShardedJob const& sharded) const {
  auto const& graph = sharded.job.graph;
  std::map<TensorId, std::set<int>> readers;
  for (auto const& node : graph.nodes) {
    auto const unit = units_.of_node.find(node.name);
    if (unit == units_.of_node.end()) continue;
    for (auto const input : node.inputs) readers[input].insert(unit->second);
  }
  std::vector<std::vector<WeightCost>> weights(units_.count);
  auto const coord = first_coord(sharded.job.mesh.degrees());
  for (auto const& parameter : graph.parameters) {
    auto const& [name, type] = graph.tensors[parameter.tensor];
    auto const& policy = *policy_named_.at(name);
    auto const& placements = sharded.sharding.tensors[parameter.tensor];
    auto const whole = elements(type.shape);
    WeightCost weight{static_cast<double>(elements(box_of(type.shape, placements, coord).shape)),
                      static_cast<double>(policy.state_bytes(whole)) / static_cast<double>(whole),
                      policy.frozen};
    weight.bytes = static_cast<double>(format_of(type).bytes(whole)) / static_cast<double>(whole);
    for (std::size_t axis = 0; axis < placements.size(); ++axis)
      weight.split_axes |= placements[axis].is_split() ? 1U << axis : 0;
    for (auto const unit : readers[parameter.tensor]) {
      weights[unit].push_back(weight);
      weight.is_tied = true;
    }
  }
  return weights;
}

PlacedCosts ModelCosts::place(Mesh const& mesh, std::vector<int> const& axes) {
  auto const costs_for = [&](ShardedJob const& sharded) {
    auto stages = make_stages(sharded, Purpose::train);
    return costs_of(with_joined_kernels(std::move(stages.front()), sharded), sharded, mesh, axes,
                    units_);
  };
  auto const sharded = short_job(mesh, axes, 1);
  PlacedCosts placed{{{1, costs_for(sharded)}}, weights_of(sharded), sharded.packing};
  auto before = seconds_in(placed.by_examples[1]);
  for (auto examples = size_ratio;; examples *= size_ratio) {
    auto const size = static_cast<double>(examples);
    placed.by_examples[size] = costs_for(short_job(mesh, axes, examples));
    auto const each = seconds_in(placed.by_examples[size]) / size;
    if (examples >= experiment_.spec().train.batch || each >= no_longer_gaining * before) break;
    before = each;
  }
  return placed;
}

Replaying ModelCosts::replaying(Chosen<RecomputeDef> const& strategy) {
  if (!whole_step_) {
    std::vector<std::string> notes;
    auto sharded = shard_job(plain_, notes);
    auto step = std::move(make_stages(sharded, Purpose::train).front());
    whole_step_.emplace(std::move(sharded), std::move(step));
  }
  auto& sharded = whole_step_->first;
  auto const& step = whole_step_->second;
  auto const cost = [&](StepGraph const& graph) {
    return costs_of(graph, sharded, sharded.job.mesh, {}, {}).front();
  };
  sharded.job.recompute.strategy = strategy;
  auto const plain = cost(with_joined_kernels(step, sharded));
  auto const chosen = cost(recompute(step, sharded, [&](StepGraph const& graph) {
    return static_cast<std::int64_t>(cost(graph).kept);
  }));
  if (plain.replay == 0 || plain.kept <= plain.least_kept || chosen.kept == plain.kept) return {};
  return {(plain.kept - chosen.kept) / (plain.kept - plain.least_kept),
          std::max(0.0, chosen.backward - plain.backward) / plain.replay};
}

}  // namespace keel
