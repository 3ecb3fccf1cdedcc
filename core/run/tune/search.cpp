#include "run/tune/search.hpp"

#include <algorithm>
#include <limits>
#include <set>

#include "plan/simulate/machine_pace.hpp"
#include "plan/simulate/step_timer.hpp"
#include "run/experiment/experiment.hpp"
#include "run/tune/example_sizes.hpp"
#include "run/tune/search_space.hpp"

namespace keel {
namespace {

constexpr std::size_t most_results = 3;
/// The search goes on from settings that score at most this much worse than the best. Replaying
/// everything costs a third, and a budget may win most of that back.
constexpr double promising = 1.35;

struct Trial {
  Setting setting;
  Candidate candidate;
  std::vector<Setting> untried = {};  // neighbours, the next one last
};

bool only_offloads_more(Trial const& trial, Trial const& other) {
  auto const& a = trial.setting;
  auto const& b = other.setting;
  return a.degrees == b.degrees && a.options == b.options && a.micro_batch == b.micro_batch &&
         a.strategy == b.strategy && a.activation_offload >= b.activation_offload &&
         a.state_offload >= b.state_offload;
}

/// The step's time, with ties going to the setting that offloads less.
double standing(Trial const& trial) {
  constexpr double above_rounding = 1e-9;
  int const offloading = trial.setting.activation_offload + trial.setting.state_offload;
  return trial.candidate.step_seconds * (1 + above_rounding * offloading);
}

class Search {
 public:
  Search(Experiment const& experiment, TuningTask const& task)
      : experiment_(experiment),
        task_(task),
        sizes_(example_sizes(experiment)),
        space_(experiment.spec(), experiment.catalog(), task.pinned, task.ranks, task.machine) {
    rates_for(task.machine, experiment.spec().train);
  }

  Tuning run() && {
    for (auto const& start : space_.starts()) try_out(start, 0);
    for (;;) {
      auto* const from = most_promising();
      result_.is_complete = from == nullptr;
      if (from == nullptr || !task_.goes_on(result_.plans, fastest())) break;
      auto const next = from->untried.back();
      from->untried.pop_back();
      if (is_worth_a_plan(next, *from))
        try_out(next, from->candidate.need.device - from->candidate.need.arena);
    }
    choose_results();
    return std::move(result_);
  }

 private:
  bool fits(Candidate const& candidate) const {
    return candidate.need.share_of(task_.machine) <= 1;
  }

  Candidate const* fastest() const {
    Candidate const* best = nullptr;
    for (auto const& [setting, candidate, untried] : trials_) {
      if (!fits(candidate)) continue;
      if (best == nullptr || candidate.step_seconds < best->step_seconds) best = &candidate;
    }
    return best;
  }

  /// Until something fits, only memory counts. After that, a fast setting that nearly fits is still
  /// a good place to go on from.
  Trial* most_promising() {
    auto const* const best = fastest();
    Trial* chosen = nullptr;
    auto least = std::numeric_limits<double>::infinity();
    auto smallest = least;
    for (auto& trial : trials_) {
      auto const share = trial.candidate.need.share_of(task_.machine);
      auto const score =
          best == nullptr ? share : trial.candidate.step_seconds * std::max(1.0, share * share);
      smallest = std::min(smallest, share);
      if (trial.untried.empty() || (chosen != nullptr && score >= least)) continue;
      chosen = &trial;
      least = score;
    }
    bool const is_promising =
        least <= promising * (best == nullptr ? smallest : best->step_seconds);
    return is_promising ? chosen : nullptr;
  }

  /// Offloading and replaying never gain time, and a budget cannot mend what replaying all does
  /// not.
  bool is_worth_a_plan(Setting const& next, Trial const& from) {
    auto const& old = from.setting;
    if (space_.has_budget(next) && !space_.has_budget(old)) {
      auto keeping_all = next;
      keeping_all.strategy = 0;
      return fits(from.candidate) && !fitting_.contains(space_.overrides(keeping_all));
    }
    // A budget takes many plans, so it is given only to settings that have proved good without.
    if (space_.has_budget(old)) return false;
    bool const saves_more = next.strategy > old.strategy ||
                            next.state_offload > old.state_offload ||
                            next.activation_offload > old.activation_offload;
    bool const may_spare_replays = old.strategy > 0;
    return !saves_more || !fits(from.candidate) || may_spare_replays;
  }

  Spec spec_of(Candidate const& candidate) const {
    return read_spec(task_.load(candidate.overrides), experiment_.catalog());
  }

  /// `outside_arena` is what the device needs besides.
  void try_out(Setting const& setting, std::int64_t outside_arena) {
    auto const own = space_.overrides(setting, task_.machine.memory - outside_arena);
    if (!seen_.insert(own).second) return;
    Candidate candidate{task_.pinned};
    candidate.overrides.insert(candidate.overrides.end(), own.begin(), own.end());
    try {
      auto const spec = spec_of(candidate);
      Compiler const compiler(experiment_.job(spec, task_.ranks, task_.machine.target));
      StepTimer timer(compiler, machine_pace(task_.machine, spec.train, compiler.job().mesh),
                      typical_step(compiler, sizes_));
      for (auto const rank : first_ranks(compiler)) {
        auto const program = compiler.program(rank);
        candidate.need.add(program.arenas, compiler.job());
        timer.add(rank, program);
      }
      candidate.step_seconds = step_seconds(timer.stages());
      ++result_.plans;
    } catch (InputError const&) {
      // The model cannot be laid out so. Only a start's neighbours are still worth a look.
      if (!first_refusal_) first_refusal_ = std::current_exception();
      if (result_.plans > 0) return;
      candidate.need.device = std::numeric_limits<std::int64_t>::max();
      candidate.need.arena = candidate.need.device;
    }
    if (fits(candidate)) fitting_.insert(own);
    auto neighbours = space_.neighbours(setting);
    std::reverse(neighbours.begin(), neighbours.end());
    trials_.push_back({setting, std::move(candidate), std::move(neighbours)});
  }

  void choose_results() {
    if (result_.plans == 0) std::rethrow_exception(first_refusal_);
    std::ranges::stable_sort(trials_, {}, standing);
    std::vector<Trial const*> chosen;
    for (auto& trial : trials_) {
      if (chosen.size() == most_results) break;
      auto& candidate = trial.candidate;
      auto const outdoes = [&](Trial const* faster) { return only_offloads_more(trial, *faster); };
      if (!fits(candidate) || std::ranges::any_of(chosen, outdoes)) continue;
      // Ranks other than a stage's first may need more, as where they update larger matrices.
      Compiler const compiler(
          experiment_.job(spec_of(candidate), task_.ranks, task_.machine.target));
      compiler.verify(
          [&](int, Program const& program) { candidate.need.add(program.arenas, compiler.job()); });
      if (fits(candidate)) chosen.push_back(&trial);
    }
    for (auto const* trial : chosen) result_.fitting.push_back(trial->candidate);
    std::ranges::stable_sort(result_.fitting, {}, &Candidate::step_seconds);
    if (!chosen.empty()) return;
    auto const share = [&](Trial const& trial) {
      return trial.candidate.need.share_of(task_.machine);
    };
    result_.smallest = std::ranges::min_element(trials_, {}, share)->candidate;
  }

  Experiment const& experiment_;
  TuningTask const& task_;
  ExampleSizes sizes_;
  SearchSpace space_;
  std::vector<Trial> trials_;
  std::set<std::vector<std::string>> seen_;  // the search's own overrides, like the next
  std::set<std::vector<std::string>> fitting_;
  std::exception_ptr first_refusal_;
  Tuning result_;
};

}  // namespace

Tuning tune(Experiment const& experiment, TuningTask const& task) {
  return Search(experiment, task).run();
}

}  // namespace keel
