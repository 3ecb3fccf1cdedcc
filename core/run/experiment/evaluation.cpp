#include "run/experiment/evaluation.hpp"

#include <algorithm>

#include "data/dataset.hpp"

namespace keel {

Evaluation evaluate(Experiment const& experiment, Engine& engine) {
  auto const& spec = experiment.spec();
  auto const& data = *experiment.data().valid;
  auto const& metrics = engine.graph().metrics;
  std::vector<Total> totals(1 + metrics.size());

  Evaluation result;
  for (std::int64_t batch = 0; result.examples < data.size(); ++batch) {
    if (batch == spec.output.eval_batches) break;
    auto const examples = std::min(spec.train.batch, data.size() - result.examples);
    feed_dataset(engine, data, result.examples, examples);
    auto const found =
        engine.evaluate({.seed = spec.train.seed, .tf32 = spec.train.tf32, .examples = examples});
    for (std::size_t i = 0; i < totals.size(); ++i) {
      totals[i].sum += found[i].sum;
      totals[i].count += found[i].count;
    }
    result.examples += examples;
  }
  for (std::size_t i = 0; i < totals.size(); ++i) {
    result.means.emplace_back("valid_" + (i == 0 ? "loss" : metrics[i - 1].first),
                              totals[i].sum / totals[i].count);
  }
  return result;
}

}  // namespace keel
