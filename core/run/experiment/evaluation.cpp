#include "run/experiment/evaluation.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "base/arithmetic.hpp"
#include "base/values.hpp"
#include "comm/world.hpp"
#include "data/dataset.hpp"
#include "run/experiment/prompt_data.hpp"
#include "run/rollouts/rollout_tally.hpp"

namespace keel {

Figures term_figures(Graph const& graph, std::vector<double> const& terms) {
  Figures figures;
  for (std::size_t i = 0; i < graph.loss.size(); ++i) {
    if (!graph.loss[i].name.empty()) figures.emplace_back("loss_" + graph.loss[i].name, terms[i]);
  }
  for (auto i = graph.loss.size(); i < terms.size(); ++i)
    figures.emplace_back(graph.metrics[i - graph.loss.size()].name, terms[i]);
  return figures;
}

std::vector<std::string> validation_names(DataSpec const& data) {
  std::vector<std::string> names;
  for (auto const& part : items_of(data.valid)) {
    if (part.kind() == Value::Kind::map && has_key(part, "path") && !part["name"].is_null())
      names.push_back(part["name"].text());
  }
  return names;
}

namespace {

/// A pass over some of the validation examples.
struct Pass {
  Dataset const* data = nullptr;
  std::string name = {};
  bool counts_for_all = true;
};

/// The named sets stand for the whole if they are all of it.
std::vector<Pass> passes_of(Datasets const& data) {
  std::int64_t named = 0;
  for (auto const& set : data.named_valid) named += set.data->size();
  bool const all_are_named = named == data.valid->size();
  std::vector<Pass> passes;
  if (!all_are_named) passes.push_back({data.valid.get()});
  for (auto const& set : data.named_valid)
    passes.push_back({set.data.get(), set.name, all_are_named});
  return passes;
}

std::int64_t examples_of(Pass const& pass, Spec const& spec) {
  auto const all = ceil_div(pass.data->size(), spec.train.batch);
  return std::min(pass.data->size(),
                  std::min(all, spec.output.eval_batches.value_or(all)) * spec.train.batch);
}

void add_totals(std::vector<Total>& sums, std::vector<Total> const& more) {
  for (std::size_t i = 0; i < sums.size(); ++i) {
    sums[i].sum += more[i].sum;
    sums[i].count += more[i].count;
  }
}

Figures validation_figures(Graph const& graph, Measured const& measured,
                           RolloutTally const& rollouts, std::string const& ending) {
  Figures figures = term_figures(graph, measured.terms);
  figures.emplace(figures.begin(), "loss", measured.loss);
  for (auto& figure : rollouts.means()) figures.push_back(std::move(figure));
  for (std::size_t i = 0; i < graph.metrics.size(); ++i) {
    if (!graph.metrics[i].name.empty() && !takes_largest(graph.metrics[i]))
      figures.emplace_back(graph.metrics[i].name, measured.metrics[i]);
  }
  for (auto& figure : figures) figure.first = fmt::format("valid_{}{}", figure.first, ending);
  return figures;
}

std::optional<Evaluation> run_batches(Experiment const& experiment, Engine& engine,
                                      std::function<bool()> const& goes_on) {
  auto const& spec = experiment.spec();
  auto const& graph = engine.graph();
  std::vector<Total> of_all(all_means(graph).size());
  RolloutTally all_rollouts;

  Evaluation result;
  for (auto const& pass : passes_of(experiment.data())) {
    std::vector<Total> totals(of_all.size());
    RolloutTally own_rollouts;
    auto const end = examples_of(pass, spec);
    for (std::int64_t first = 0; first < end; first += spec.train.batch) {
      auto const examples = std::min(spec.train.batch, end - first);
      if (!goes_on()) return std::nullopt;
      std::unique_ptr<Dataset> written;
      if (samples_rollouts(spec)) {
        // Every evaluation has the same draws, so only the weights move its figures.
        auto const rollouts = roll_out(experiment, engine, {*pass.data, first, examples}, 0);
        own_rollouts.add(rollouts);
        if (pass.counts_for_all) all_rollouts.add(rollouts);
        written = examples_of_groups(experiment, rollouts.groups);
      }
      engine.world().together([&] {
        feed_dataset(engine, written ? *written : *pass.data, written ? 0 : first, examples);
      });
      add_totals(totals,
                 engine.evaluate(
                     {.seed = spec.train.seed, .tf32 = spec.train.tf32, .examples = examples}));
    }
    if (!pass.name.empty()) {
      auto const own =
          validation_figures(graph, measure(graph, totals), own_rollouts, "/" + pass.name);
      result.means.insert(result.means.end(), own.begin(), own.end());
    }
    if (!pass.counts_for_all) continue;
    add_totals(of_all, totals);
    result.examples += end;
  }
  auto const measured = measure(graph, of_all);
  auto const overall = validation_figures(graph, measured, all_rollouts, "");
  result.means.insert(result.means.begin(), overall.begin(), overall.end());
  if (auto const term = language_model_term(graph); term >= 0) {
    result.perplexity =
        std::exp(term < std::ssize(graph.loss) ? measured.terms[term]
                                               : measured.metrics[term - graph.loss.size()]);
  }
  return result;
}

}  // namespace

std::string validation_identity(Experiment const& experiment) {
  auto const& data = experiment.data();
  if (!data.valid) return {};
  auto identity = data.valid_fingerprint;
  for (auto const& pass : passes_of(data))
    identity += fmt::format(" {}:{}", pass.name, examples_of(pass, experiment.spec()));
  return identity;
}

std::int64_t evaluation_batches(Experiment const& experiment) {
  if (!experiment.data().valid) return 0;
  auto const& spec = experiment.spec();
  std::int64_t batches = 0;
  for (auto const& pass : passes_of(experiment.data()))
    batches += ceil_div(examples_of(pass, spec), spec.train.batch);
  return batches;
}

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
