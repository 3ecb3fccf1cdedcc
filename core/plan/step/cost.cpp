#include <keel/places.hpp>

#include "graph/queries.hpp"
#include "plan/step/passes.hpp"
#include "plan/step_kernels.hpp"

namespace keel {
namespace {

OpSite local_site(work::Op const& op, MeshCoord const& coord, Narrow const& narrow) {
  auto const& placed = op.use->placed;
  auto site = op.use->site;
  auto const localise = [&](std::vector<TensorType>& types, std::vector<Placements> const& all) {
    for (std::size_t i = 0; i < types.size(); ++i) {
      types[i].shape = box_of(types[i].shape, all[i], coord).shape;
      if (narrow) narrow(types[i]);
    }
  };
  localise(site.inputs, placed.inputs);
  localise(site.outputs, placed.outputs);
  return site;
}

}  // namespace

KernelChoice choice_of(StepNode const& node, ShardedJob const& sharded, MeshCoord const& coord,
                       Narrow const& narrow) {
  auto const* const op = node.as<work::Op>();
  if (op == nullptr) return {};
  auto const& choose = op->gradient ? op->gradient->choose : op->use->def->kernel.choose;
  return choose ? choose(local_site(*op, coord, narrow), sharded.job.target) : KernelChoice{};
}

Cost cost_of(StepNode const& node, ShardedJob const& sharded, MeshCoord const& coord,
             Narrow const& narrow) {
  if (node.is<work::Tally>()) return {0, step_kernels::reduction_scratch_bytes};
  auto const* const op = node.as<work::Op>();
  if (op == nullptr) return {};

  auto const site = local_site(*op, coord, narrow);
  auto const* const gradient = node.gradient();
  auto written = gradient != nullptr ? std::vector<TensorType>{} : site.outputs;
  if (gradient != nullptr) {
    for (auto const input : gradient->of) written.push_back(site.inputs[input]);
  }
  auto const& flops = gradient != nullptr ? gradient->flops : op->use->def->flops;
  auto const& scratch = gradient != nullptr ? gradient->scratch : op->use->def->scratch;
  Cost cost{count_flops(flops, site, written), scratch ? scratch(site, sharded.job.target) : 0};
  if (flops && has_places(site.attrs)) {
    cost.flops_for_documents = [flops, site](std::int64_t length) {
      auto shorter = site;
      shorter.attrs = site.attrs.with("padded_length", length);
      return flops(shorter);
    };
  }
  return cost;
}

}  // namespace keel
