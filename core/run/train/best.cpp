#include "run/train/best.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "base/suggest.hpp"
#include "base/values.hpp"
#include "graph/queries.hpp"
#include "run/experiment/defaults.hpp"
#include "run/train/metrics_log.hpp"
#include "store/checkpoint.hpp"
#include "store/checkpoint_folder.hpp"

namespace keel {
namespace {

Better times(Better better, double factor) {
  if (factor > 0 || better == Better::unknown) return better;
  return better == Better::higher ? Better::lower : Better::higher;
}

/// Of a sum of tensors, each times a factor.
Better direction_of_sum(std::vector<Better> const& known,
                        std::vector<std::pair<TensorId, double>> const& parts) {
  std::optional<Better> shared;
  for (auto const& [tensor, factor] : parts) {
    if (factor == 0) continue;
    auto const own = times(known[tensor], factor);
    if (shared && own != shared) return Better::unknown;
    shared = own;
  }
  return shared.value_or(Better::unknown);
}

/// Follows ops that know their direction, and the terms of the loss, through sums and factors.
Better direction_of(Measure const& metric, Graph const& graph) {
  if (metric.better != Better::unknown) return metric.better;
  std::vector<Better> known(graph.tensors.size(), Better::unknown);
  for (auto const& term : graph.loss) {
    for (auto const& mean : term.means)
      known[mean.items] = times(Better::lower, term.weight * mean.factor);
  }
  std::vector<std::pair<TensorId, double>> parts;
  for (auto const& node : graph.nodes) {
    auto better = node.op->loss.better;
    if (node.op->mean_factors) {
      auto const factors = node.op->mean_factors(site_of(graph, node));
      parts.clear();
      for (std::size_t i = 0; i < node.inputs.size(); ++i)
        parts.emplace_back(node.inputs[i], factors.at(i));
      better = direction_of_sum(known, parts);
    }
    if (better != Better::unknown) known[node.outputs.front()] = better;
  }
  parts.clear();
  for (auto const& mean : metric.means) parts.emplace_back(mean.items, mean.factor);
  return direction_of_sum(known, parts);
}

/// The last part of each text in it, since a project may have moved.
std::string file_names(Value const& source) {
  if (source.kind() == Value::Kind::text) return std::filesystem::path(source.text()).filename();
  if (source.kind() != Value::Kind::list && source.kind() != Value::Kind::map)
    return to_string(source);
  std::string names;
  for (auto const& item : items_of(source)) {
    if (item.kind() != Value::Kind::map) {
      names += file_names(item) + "/";
      continue;
    }
    for (auto const& entry : item.entries()) names += file_names(entry.second) + "/";
  }
  return names;
}

}  // namespace

bool is_best_when_highest(Spec const& spec, Graph const& graph) {
  auto const& wanted = spec.output.keep_best;
  if (wanted.empty()) return false;
  auto const& position = spec.resolved["output"]["keep_best"].position();
  if (spec.data.valid.is_null()) {
    throw InputError(position, "output.keep_best needs evaluations. Set data.valid.");
  }
  std::vector<std::string> endings = {""};
  for (auto const& name : validation_names(spec.data)) endings.push_back("/" + name);
  std::vector<std::string> names;
  auto const is_wanted = [&](std::string const& figure) {
    for (auto const& ending : endings) names.push_back(fmt::format("valid_{}{}", figure, ending));
    return std::ranges::count(names, wanted) > 0;
  };
  if (is_wanted("loss")) return false;
  if (spec.objective.def != nullptr && !spec.objective.def->rewards.empty() && is_wanted("reward"))
    return true;
  for (auto const& term : graph.loss) {
    if (!term.name.empty() && is_wanted("loss_" + term.name)) return term.weight < 0;
  }
  for (auto const& metric : graph.metrics) {
    if (takes_largest(metric) || !is_wanted(metric.name)) continue;
    if (auto const better = direction_of(metric, graph); better != Better::unknown)
      return better == Better::higher;
    throw InputError(
        position, fmt::format("output.keep_best is '{}', but its ops do not say whether a higher "
                              "or a lower one is better. In the model file, write that metric as "
                              "{{node: NODE, better: higher}}, or with `better: lower`.",
                              wanted));
  }
  throw InputError(position,
                   fmt::format("output.keep_best is '{}', but this model's figures are {}.", wanted,
                               listing(names, "and")));
}

bool is_comparable(std::filesystem::path const& checkpoint, Ranking const& ranking) {
  auto const job = stored_record(checkpoint, job_file);
  if (!job.is_null()) return job["validation"] == Value(ranking.validation);
  return file_names(stored_record(checkpoint, checkpoint_files::spec)["data"]["valid"]) ==
         file_names(ranking.valid);
}

std::vector<Ranked> ranked_checkpoints(std::filesystem::path const& run_dir, Ranking const& ranking,
                                       std::int64_t last_step) {
  if (ranking.figure.empty()) return {};
  auto steps = checkpoint_steps(run_dir);
  steps.erase(steps.upper_bound(last_step), steps.end());
  std::vector<Ranked> ranked;
  for (auto const& [step, value] : logged_figure(run_dir, ranking.figure, steps)) {
    if (std::isfinite(value) && is_comparable(checkpoint_folder(run_dir, step), ranking))
      ranked.push_back({step, value});
  }
  std::ranges::stable_sort(
      ranked, {}, [&](Ranked one) { return ranking.highest_wins ? -one.value : one.value; });
  return ranked;
}

Ranking stored_ranking(std::filesystem::path const& run_dir) {
  auto const spec = stored_record(run_dir, checkpoint_files::spec);
  auto const& figure = spec["output"]["keep_best"];
  if (figure.is_null()) return {};
  Ranking ranking{.figure = figure.text(), .valid = spec["data"]["valid"]};
  if (auto const job = stored_record(run_dir, job_file); !job.is_null()) {
    ranking.highest_wins = job["best"] == "highest";
    ranking.validation = job["validation"].text();
  } else {
    // Such a run recorded no direction. These are the shipped models' figures.
    ranking.highest_wins = ranking.figure == "valid_accuracy";
    if (!ranking.highest_wins && !ranking.figure.starts_with("valid_loss")) return {};
  }
  return ranking;
}

}  // namespace keel
