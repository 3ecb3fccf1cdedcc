#include <map>

#include "plan/step/passes.hpp"

namespace keel {

std::vector<StepGraph> cut_into_stages(StepGraph step, Design const& design) {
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

  std::vector<StepGraph> stages(design.arrangement.stages, step.without_nodes());
  for (auto& node : step.nodes) {
    stages[design.arrangement.stage_of_chunk(node.chunk)].nodes.push_back(std::move(node));
  }
  return stages;
}

}  // namespace keel
