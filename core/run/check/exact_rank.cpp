#include "run/check/exact_rank.hpp"

#include <algorithm>

#include "comm/world.hpp"
#include "store/elements.hpp"

namespace keel {

ExactRank::ExactRank(Job job, Experiment const& experiment, Engine const& plain, std::int64_t step)
    : compiler_(std::move(job)),
      engine_(compiler_, World::self()),
      loss_scale_(plain.step_state().loss_scale) {
  auto const& graph = plain.graph();
  for (auto const& shard : engine_.program().state) {
    if (!shard.slot.empty()) continue;
    auto weights = plain.gather(shard.parameter);
    round_to(format_of(graph.tensors[graph.parameters[shard.parameter].tensor].type), weights);
    engine_.fill(shard, [&](std::int64_t global, std::span<float> values) {
      std::copy_n(weights.begin() + global, values.size(), values.begin());
    });
  }
  experiment.feed(engine_, step);
  engine_.compute_gradients(experiment.step_info(step));
}

std::vector<float> ExactRank::scaled(std::vector<float> values) const {
  for (float& value : values) value *= loss_scale_;
  return values;
}

std::vector<float> ExactRank::gradient(int parameter) const {
  return scaled(engine_.gather_gradient(parameter));
}

std::vector<float> ExactRank::input_gradient(int input, std::int64_t examples) const {
  return scaled(engine_.gather_input_gradient(input, examples));
}

}  // namespace keel
