#include "run/experiment/evaluation.hpp"

#include <algorithm>
#include <cmath>

#include "comm/world.hpp"
#include "data/dataset.hpp"

namespace keel {

Figures term_figures(Graph const& graph, std::vector<double> const& terms) {
  Figures figures;
  for (std::size_t i = 0; i < graph.loss.size(); ++i) {
    if (!graph.loss[i].name.empty()) figures.emplace_back("loss_" + graph.loss[i].name, terms[i]);
  }
  return figures;
}

namespace {

std::optional<Evaluation> run_batches(Experiment const& experiment, Engine& engine,
                                      std::function<bool()> const& goes_on) {
  auto const& spec = experiment.spec();
  auto const& data = *experiment.data().valid;
  auto const& graph = engine.graph();
  std::vector<Total> totals(all_means(graph).size());

  Evaluation result;
  for (std::int64_t batch = 0; result.examples < data.size(); ++batch) {
    if (batch == spec.output.eval_batches) break;
    auto const examples = std::min(spec.train.batch, data.size() - result.examples);
    if (!goes_on()) return std::nullopt;
    engine.world().together([&] { feed_dataset(engine, data, result.examples, examples); });
    auto const found =
        engine.evaluate({.seed = spec.train.seed, .tf32 = spec.train.tf32, .examples = examples});
    for (std::size_t i = 0; i < totals.size(); ++i) {
      totals[i].sum += found[i].sum;
      totals[i].count += found[i].count;
    }
    result.examples += examples;
  }
  auto const measured = measure(graph, totals);
  result.means.emplace_back("valid_loss", measured.loss);
  for (auto const& [name, value] : term_figures(graph, measured.terms)) {
    result.means.emplace_back("valid_" + name, value);
  }
  for (std::size_t i = 0; i < graph.metrics.size(); ++i) {
    result.means.emplace_back("valid_" + graph.metrics[i].name, measured.metrics[i]);
  }
  if (auto const term = language_model_term(graph); term >= 0) {
    result.perplexity =
        std::exp(term < std::ssize(graph.loss) ? measured.terms[term]
                                               : measured.metrics[term - graph.loss.size()]);
  }
  return result;
}

}  // namespace

std::optional<Evaluation> evaluate_while(Experiment const& experiment, Engine& engine,
                                         std::function<bool()> const& goes_on) {
  std::optional<Evaluation> result;
  engine.with_evaluated_weights([&] { result = run_batches(experiment, engine, goes_on); });
  return result;
}

Evaluation evaluate(Experiment const& experiment, Engine& engine) {
  return evaluate_while(experiment, engine, [] { return true; }).value();
}

}  // namespace keel
