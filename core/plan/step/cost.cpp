#include "graph/queries.hpp"
#include "plan/step/passes.hpp"
#include "plan/step_kernels.hpp"

namespace keel {

Cost cost_of(StepNode const& node, Design const& design, Seat const& seat) {
  return cost_of(node, design, seat, [](TensorType&) {});
}

Cost cost_of(StepNode const& node, Design const& design, Seat const& seat,
             std::function<void(TensorType&)> const& narrow) {
  using Kind = StepNode::Kind;
  if (node.kind == Kind::total) return {0, step_kernels::reduction_scratch_bytes};
  if (node.kind != Kind::forward && node.kind != Kind::gradient) return {};

  auto const& origin = design.job.graph.nodes[node.origin];
  auto const& placed = design.sharding.nodes[node.origin];
  auto site = site_of(design.job.graph, origin);
  auto const localise = [&](std::vector<TensorType>& types, std::vector<Placements> const& all) {
    for (std::size_t i = 0; i < types.size(); ++i) {
      types[i].shape = window_of(types[i].shape, all[i], seat).shape;
      narrow(types[i]);
    }
  };
  localise(site.inputs, placed.inputs);
  localise(site.outputs, placed.outputs);

  auto written = node.gradient ? std::vector<TensorType>{} : site.outputs;
  if (node.gradient) {
    for (auto const input : node.gradient->of) written.push_back(site.inputs[input]);
  }
  auto const& flops = node.gradient ? node.gradient->flops : origin.op->flops;
  auto const& scratch = node.gradient ? node.gradient->scratch : origin.op->scratch;
  return {count_flops(flops, site, written), scratch ? scratch(site, design.job.target) : 0};
}

}  // namespace keel
