#include <map>

#include "plan/step/passes.hpp"

namespace keel {
namespace {

/// Later passes go over all of a graph's tensors, many times. Those of other stages keep only
/// their numbers.
void blank_unused_tensors(StepGraph& stage) {
  std::vector<bool> used(stage.tensors.size(), false);
  for (auto const& node : stage.nodes) {
    for (auto const input : node.inputs) used[input] = true;
    for (auto const output : node.outputs) used[output] = true;
  }
  for (auto const& transfer : stage.transfers) used[transfer.from] = used[transfer.to] = true;
  for (auto const& token_loop : stage.token_loops) used[token_loop.widest] = true;
  for (TensorId tensor = 0; tensor < std::ssize(used); ++tensor) {
    if (!used[tensor] && stage.tensors[tensor].kind != StepTensor::Kind::total)
      stage.tensors[tensor] = {};
  }
}

}  // namespace

std::vector<StepGraph> cut_into_stages(StepGraph step, ShardedJob const& sharded) {
  auto const producers = step.producers();
  std::map<std::pair<TensorId, int>, TensorId> received;
  for (auto& node : step.nodes) {
    for (auto& input : node.inputs) {
      if (!step.is_temporary(input)) continue;
      auto const& producer = step.nodes[producers[input]];
      if (producer.chunk == node.chunk) continue;
      auto const [entry, is_new] = received.try_emplace({input, node.chunk});
      if (is_new) {
        entry->second = step.add_like(input);
        step.transfers.push_back(
            {input, entry->second, producer.chunk, node.chunk, producer.in_backward()});
      }
      input = entry->second;
    }
  }

  std::vector<StepGraph> stages(sharded.mesh_layout.stages, step.without_nodes());
  for (auto& node : step.nodes) {
    stages[sharded.mesh_layout.stage_of_chunk(node.chunk)].nodes.push_back(std::move(node));
  }
  for (auto& stage : stages) blank_unused_tensors(stage);
  return stages;
}

}  // namespace keel
