#include "run/tune/search.hpp"

#include <algorithm>
#include <cmath>
#include <deque>
#include <limits>

#include "plan/report/allowances.hpp"
#include "plan/simulate/machine_pace.hpp"
#include "run/experiment/experiment.hpp"
#include "run/tune/example_sizes.hpp"
#include "run/tune/prospects.hpp"
#include "run/tune/trial.hpp"

namespace keel {
namespace {

constexpr std::size_t most_results = 3;
constexpr double unbounded = std::numeric_limits<double>::infinity();

// At an effort of 1.
constexpr double most_work = 5e6;  // instructions planned
constexpr double overrun = 1.25;   // of that, to verify the runners-up
constexpr double most_plans = 40;
constexpr double most_estimated_nodes = 1e6;
/// A setting is planned if it may take at most this share longer than the best.
constexpr double margin = 0.06;
/// That share while it has done little work, or lacks runners-up.
constexpr double wide_margin = 0.5;
constexpr double little_work = 2e5;
constexpr double plans_of_a_small_job = 200;
constexpr double doubt = 0.1;

bool has_same_layout(Setting const& a, Setting const& b) {
  return a.layout == b.layout && a.micro_batch == b.micro_batch;
}

bool offloads_no_less(Setting const& a, Setting const& b) {
  return a.activation_space >= b.activation_space && a.state_space >= b.state_space;
}

/// The step's time, with ties going to the setting that offloads less, and needs no budget.
double standing(Trial const& trial) {
  constexpr double above_rounding = 1e-9;
  auto const& setting = trial.setting;
  int const burdens = static_cast<int>(setting.activation_space) +
                      static_cast<int>(setting.state_space) + (trial.compiler ? 1 : 0);
  return trial.candidate.step_seconds * (1 + above_rounding * burdens);
}

MachineProfile room_of(TuningTask const& task) {
  auto room = task.machine;
  room.memory = task.room();
  return room;
}

/// What the estimates have to fit. A budget that the user has pinned may leave less than `room`.
MachineProfile aim_of(MachineProfile room, SearchSpace const& space) {
  auto const& strategy = space.strategies().front();
  if (!space.strategy_is_pinned() || !strategy.has_budget()) return room;
  auto const& budget = strategy.chosen.options[strategy.budget_key];
  if (budget.is_null()) return room;
  auto with_libraries = budget.integer();
  // Other meshes may need a little more for them, and then have that much less to spare.
  for (auto const& assumed : library_allowances({.mesh = space.mesh(0), .target = room.target}))
    with_libraries += assumed.bytes;
  room.memory = std::clamp<std::int64_t>(with_libraries, 1, room.memory);
  return room;
}

class Search {
 public:
  Search(Experiment const& experiment, TuningTask const& task)
      : experiment_(experiment),
        task_(task),
        room_(room_of(task)),
        effort_(std::min(task.effort, 1.0)),
        sizes_(example_sizes(experiment)),
        space_(experiment.spec(), experiment.catalog(), task.pinned, task.ranks, task.machine),
        aim_(aim_of(room_, space_)),
        shortlist_(space_, aim_, doubt * breadth(), bound(most_work)),
        planner_(experiment, task, space_, sizes_) {
    rates_for(task.machine, experiment.spec().train);
  }

  Tuning run() && {
    estimate_all();
    auto const estimated_all = result_.is_complete;
    plan_prospects();
    // More effort goes on from the usual search, so that it cannot end with a slower setting.
    if (task_.effort > effort_) {
      effort_ = task_.effort;
      shortlist_.widen(doubt * breadth(), bound(most_work));
      result_.is_complete = estimated_all;
      plan_prospects();
    }
    choose_results();
    return std::move(result_);
  }

 private:
  double breadth() const { return std::sqrt(effort_); }
  double bound(double usual) const { return task_.bounds_work ? usual * effort_ : unbounded; }
  bool has_done_little() const {
    return static_cast<double>(work_without_budgets_) < little_work * effort_ &&
           attempts_ < plans_of_a_small_job * effort_;
  }
  double share_of(Trial const& trial) const { return trial.candidate.need.share_of(room_); }
  bool fits(Trial const& trial) const { return share_of(trial) <= 1; }

  void plan_prospects() {
    for (auto next = most_promising(); next; next = most_promising()) {
      if (!may_go_on()) {
        shortlist_.put_back();
        result_.is_complete = result_.is_complete && !could_still_gain();
        return;
      }
      try_out(*next);
    }
  }

  void estimate_all() {
    ModelCosts model(experiment_, sizes_, task_.machine);
    auto survey = rank_prospects(space_, model, experiment_.spec().train, aim_, shortlist_, [&] {
      return static_cast<double>(model.work()) <
                 bound(most_estimated_nodes) * std::max(task_.effort, 1.0) &&
             task_.goes_on(0, nullptr);
    });
    result_.estimates = survey.settings;
    result_.is_complete = survey.is_complete;
    replaying_ = std::move(survey.replaying);
  }

  /// Those that fit, the fastest first, without those that only offload more than another.
  std::vector<Trial*> leaders() {
    std::vector<Trial*> fitting;
    for (auto& trial : trials_) {
      if (fits(trial)) fitting.push_back(&trial);
    }
    std::ranges::stable_sort(fitting, {}, [](Trial const* trial) { return standing(*trial); });
    std::vector<Trial*> list;
    for (auto* const trial : fitting) {
      auto const outdoes = [&](Trial const* faster) {
        return has_same_layout(trial->setting, faster->setting) &&
               offloads_no_less(trial->setting, faster->setting);
      };
      if (list.size() < most_results && std::ranges::none_of(list, outdoes)) list.push_back(trial);
    }
    return list;
  }

  /// Until something fits or is expected to, only memory counts.
  std::optional<Prospect> most_promising() {
    // Long shots may use up all the work, so the likely winner goes first, and sets their bar.
    if (auto safe = attempts_ == 0 ? shortlist_.take_safe() : std::nullopt) return safe;
    auto const best = leaders();
    if (!best.empty()) {
      bool const looks_wide = has_done_little() || best.size() < most_results;
      return shortlist_.take_fastest(best.front()->candidate.step_seconds,
                                     looks_wide ? wide_margin : margin * breadth());
    }
    // After two misses, every other try plays safe.
    bool const plays_safe = attempts_ >= 2 && attempts_ % 2 == 0;
    if (!plays_safe && shortlist_.has_hope()) return shortlist_.take_fastest(unbounded);
    constexpr double may_be_smaller = 1.2;
    auto smallest = unbounded;
    for (auto const& trial : trials_) smallest = std::min(smallest, share_of(trial));
    return shortlist_.take_smallest(may_be_smaller * smallest);
  }

  bool could_still_gain() {
    auto const best = leaders();
    if (best.empty()) return true;
    if (!shortlist_.take_fastest(best.front()->candidate.step_seconds)) return false;
    shortlist_.put_back();
    return true;
  }

  /// What is left once the results have been verified.
  double work_limit() {
    auto limit = bound(most_work);
    for (auto const* trial : leaders())
      limit -= static_cast<double>(planner_.work_to_verify(*trial));
    return limit;
  }

  bool may_go_on() {
    auto const best = leaders();
    bool const is_wanted =
        task_.goes_on(result_.plans, best.empty() ? nullptr : &best[0]->candidate);
    auto const work = static_cast<double>(planner_.work());
    if (trials_.empty()) {
      constexpr double refusals_without_hope = 5;
      return attempts_ < (shortlist_.has_hope() ? most_plans : refusals_without_hope) &&
             work < std::max(most_work, bound(most_work));
    }
    return is_wanted && (attempts_ < bound(most_plans) || has_done_little()) && work < work_limit();
  }

  /// Whether a setting that fits has its layout, and neither offloads nor replays more.
  bool is_outdone(Setting const& setting) const {
    auto const replays = replaying_[setting.strategy].value_or(Replaying{}).seconds;
    return std::ranges::any_of(trials_, [&](Trial const& trial) {
      auto const& other = trial.setting;
      auto const& replaying = replaying_[other.strategy];
      bool const replays_no_more = replaying && replaying->seconds <= replays;
      return fits(trial) && has_same_layout(setting, other) && offloads_no_less(setting, other) &&
             replays_no_more;
    });
  }

  /// Whether a setting that is too large for the device has its layout, and saves no less.
  bool is_hopeless(Setting const& setting) const {
    auto const& own = replaying_[setting.strategy];
    return own && std::ranges::any_of(trials_, [&](Trial const& trial) {
             auto const& other = trial.setting;
             auto const& replaying = replaying_[other.strategy];
             return trial.candidate.need.device > room_.memory && has_same_layout(setting, other) &&
                    other.activation_space >= setting.activation_space &&
                    other.state_space == setting.state_space && replaying &&
                    replaying->bytes >= own->bytes;
           });
  }

  Trial const* find(Setting const& setting) const {
    auto const found = std::ranges::find(trials_, setting, &Trial::setting);
    return found == trials_.end() ? nullptr : &*found;
  }

  /// The same setting with the strategy that saves the most without a budget, if any saves much.
  std::optional<Setting> frugal_twin(Setting setting) const {
    constexpr double much = 0.99;
    for (setting.strategy = 0; setting.strategy < std::ssize(replaying_); ++setting.strategy) {
      if (replaying_[setting.strategy].value_or(Replaying{}).bytes >= much) return setting;
    }
    return std::nullopt;
  }

  /// A budget takes many plans, so one without it first shows whether it can be met, and is worth
  /// it.
  void try_out(Prospect const& prospect) {
    auto const& setting = prospect.setting;
    if (find(setting) != nullptr || is_outdone(setting) || is_hopeless(setting)) return;
    auto const twin = prospect.roomy ? frugal_twin(prospect.setting) : std::nullopt;
    auto const* const like = twin ? find(*twin) : nullptr;
    if (twin && like == nullptr) {
      plan({*twin, prospect.estimate}, true);
    } else if (like == nullptr || fits(*like)) {
      plan(prospect, false);
    }
  }

  /// After a twin, the prospect that it stands for goes back into the shortlist, to be judged anew.
  void plan(Prospect const& prospect, bool is_twin) {
    ++attempts_;
    try {
      auto const limit = leaders().empty() ? unbounded : work_limit();
      auto const before = planner_.work();
      auto trial = planner_.plan(prospect.setting, limit);
      if (!prospect.roomy) work_without_budgets_ += planner_.work() - before;
      if (!trial) return;
      if (is_twin) shortlist_.put_back();
      auto const& [overrides, seconds, need] = trial->candidate;
      shortlist_.learn(prospect, {seconds, static_cast<double>(need.device)});
      trials_.push_back(std::move(*trial));
      ++result_.plans;
    } catch (InputError const&) {
      if (!first_refusal_) first_refusal_ = std::current_exception();
      shortlist_.learn_refusal(prospect.setting);
    }
  }

  void choose_results() {
    if (trials_.empty()) std::rethrow_exception(first_refusal_);
    std::vector<Trial const*> verified;
    auto const is_new = [&](Trial const* trial) {
      return std::ranges::count(verified, trial) == 0;
    };
    for (auto best = leaders(); std::ranges::any_of(best, is_new); best = leaders()) {
      auto* const next = *std::ranges::find_if(best, is_new);
      if (!planner_.verify(*next, next == best[0] ? unbounded : overrun * bound(most_work))) break;
      verified.push_back(next);
    }
    for (auto const* trial : leaders()) {
      if (!is_new(trial)) result_.fitting.push_back(trial->candidate);
    }
    std::ranges::stable_sort(result_.fitting, {}, &Candidate::step_seconds);
    if (!result_.fitting.empty()) return;
    auto& smallest =
        *std::ranges::min_element(trials_, {}, [&](Trial const& trial) { return share_of(trial); });
    planner_.verify(smallest, unbounded);
    result_.smallest = smallest.candidate;
  }

  Experiment const& experiment_;
  TuningTask const& task_;
  MachineProfile room_;
  double effort_;  // so far
  ExampleSizes sizes_;
  SearchSpace space_;
  MachineProfile aim_;
  Shortlist shortlist_;
  TrialPlanner planner_;
  std::vector<std::optional<Replaying>> replaying_;  // for each strategy
  std::deque<Trial> trials_;
  int attempts_ = 0;
  std::int64_t work_without_budgets_ = 0;
  std::exception_ptr first_refusal_;
  Tuning result_;
};

}  // namespace

std::int64_t TuningTask::room() const {
  return machine.memory - std::llround(headroom * static_cast<double>(machine.memory));
}

std::int64_t TuningTask::memory_for(std::int64_t bytes) const {
  auto larger = *this;
  larger.machine.memory = std::llround(static_cast<double>(bytes) / (1 - headroom));
  while (larger.room() < bytes) ++larger.machine.memory;
  return larger.machine.memory;
}

Tuning tune(Experiment const& experiment, TuningTask const& task) {
  return Search(experiment, task).run();
}

}  // namespace keel
