#pragma once

#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "run/engine/engine.hpp"
#include "run/experiment/experiment.hpp"

namespace keel {

/// Numbers by name, in the order in which they are reported.
using Figures = std::vector<std::pair<std::string, double>>;

/// loss_<term> for each term that has a name, and the logged metrics that follow the terms.
Figures term_figures(Graph const& graph, std::vector<double> const& terms);

/// Whether a metric is a training step's largest item, which no evaluation reports.
inline bool takes_largest(Measure const& metric) {
  return !metric.means.empty() && metric.means[0].is_largest;
}

/// The names of the parts of data.valid that have one.
std::vector<std::string> validation_names(DataSpec const& data);

/// Equal for two jobs whose evaluations are over the same examples.
std::string validation_identity(Experiment const& experiment);

/// How many batches an evaluation takes.
std::int64_t evaluation_batches(Experiment const& experiment);

struct Evaluation {
  /// valid_loss, valid_loss_<term> and valid_<metric>, and each again with /NAME for each named
  /// set. NaN if nothing counted.
  Figures means;
  std::optional<double> perplexity;
  std::int64_t examples = 0;
};

/// Collective. Runs over `data.valid`, as far as `output.eval_batches` allows.
Evaluation evaluate(Experiment const& experiment, Engine& engine);

/// The same, or nothing once `goes_on`, which all ranks must answer alike before each batch, is
/// false. It must not touch the engine's state.
std::optional<Evaluation> evaluate_while(Experiment const& experiment, Engine& engine,
                                         std::function<bool()> const& goes_on);

}  // namespace keel
