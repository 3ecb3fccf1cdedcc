#include "run/train/validation.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/text_file.hpp"
#include "base/values.hpp"
#include "run/train/stopping.hpp"
#include "spec/json.hpp"

namespace keel {
namespace {

std::filesystem::path baseline_in(std::filesystem::path const& run_dir) {
  return run_dir / "baseline.json";
}

std::optional<Evaluation> evaluate_unless_stopped(RunState& run, RunLog const& log,
                                                  CheckpointKeeper& keeper) {
  return evaluate_while(run.experiment, run.engine, [&] {
    bool const stops = heed_requests(run, log.folder());
    keeper.tend();
    return !stops;
  });
}

}  // namespace

void evaluate_baseline(RunState& run, RunLog& log, CheckpointKeeper& keeper) {
  auto const evaluation = evaluate_unless_stopped(run, log, keeper);
  if (!evaluation) return;
  log.say("before step 1" + describe_figures(evaluation->means));
  log.attempt("write the baseline", [&] {
    write_text_file(baseline_in(log.folder()->path()), json_start(0, evaluation->means) + "}\n");
  });
}

void evaluate_step(RunState& run, RunLog& log, CheckpointKeeper& keeper) {
  auto const evaluation = evaluate_unless_stopped(run, log, keeper);
  if (evaluation) run.unlogged.value().validation = evaluation->means;
  if (!evaluation) keeper.save();
  log.write(run);
  if (evaluation) keeper.save_if_best(evaluation->means);
}

void set_baseline_aside(std::filesystem::path const& run_dir) {
  auto const file = baseline_in(run_dir);
  if (std::filesystem::exists(file)) std::filesystem::rename(file, name_for_earlier(file));
}

std::string before_and_after(std::filesystem::path const& run_dir, Figures const& after) {
  constexpr std::int64_t largest = 1 << 20;
  auto const file = baseline_in(run_dir);
  if (after.empty() || !std::filesystem::exists(file)) return {};
  auto const before = parse_json(read_text_file(file, largest), file);
  std::size_t width = 0;
  for (auto const& figure : after) width = std::max(width, figure.first.size());
  auto table = fmt::format("{:{}} {:>10} {:>10}\n", "", width, "before", "after");
  for (auto const& [name, value] : after) {
    if (is_number(before[name]))
      table += fmt::format("{:{}} {:10.4f} {:10.4f}\n", name, width, before[name].number(), value);
  }
  return table;
}

}  // namespace keel
