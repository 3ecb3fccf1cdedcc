#include "run/tune/prospects.hpp"

#include <algorithm>
#include <limits>
#include <set>

#include "run/tune/trial.hpp"

namespace keel {
namespace {

/// A setting whose estimate needs at most this share of the room is sure to fit.
constexpr double sure_to_fit = 0.85;
constexpr Replaying every_layer{1, 1};

class Prospector {
 public:
  Prospector(SearchSpace const& space, ModelCosts& model, TrainSpec const& train,
             MachineProfile const& room, Shortlist& shortlist)
      : space_(space),
        model_(model),
        train_(train),
        room_(room),
        shortlist_(shortlist),
        activation_spaces_(space.activation_spaces()),
        state_spaces_(space.state_spaces()) {}

  SpaceSurvey run(std::function<bool()> const& goes_on) && {
    ask_strategies();
    for (int layout = 0; layout < space_.layouts() && survey_.is_complete; ++layout) {
      if (layout > 0 && !space_.have_same_degrees(layout, layout - 1)) {
        seen_.clear();
        survey_.is_complete = survey_.settings == 0 || goes_on();
      }
      if (survey_.is_complete) unless_refused([&] { estimate_layout(layout); });
    }
    if (survey_.settings == 0) std::rethrow_exception(first_refusal_);
    return std::move(survey_);
  }

 private:
  void unless_refused(std::function<void()> const& work) {
    try {
      work();
    } catch (InputError const&) {
      if (!first_refusal_) first_refusal_ = std::current_exception();
    }
  }

  std::optional<Replaying> effect_of(int strategy) {
    try {
      return model_.replaying(space_.strategies()[strategy].chosen);
    } catch (InputError const&) {
      // A pinned one may need several ranks. If not, its plans will say what is wrong.
      return space_.strategy_is_pinned() ? std::optional(every_layer) : std::nullopt;
    }
  }

  /// Of strategies with one effect, only the first is tried.
  void ask_strategies() {
    auto const& strategies = space_.strategies();
    auto& replaying = survey_.replaying;
    replaying.resize(strategies.size());
    for (int index = 0; index < std::ssize(strategies); ++index) {
      if (strategies[index].has_budget()) continue;
      auto const effect = effect_of(index);
      if (!effect || std::ranges::count(replaying, effect) > 0) continue;
      replaying[index] = effect;
      order_.push_back(index);
    }
    std::ranges::stable_sort(order_, {}, [&](int index) { return replaying[index]->seconds; });
    // A budget may replay next to nothing, so only the cheapest strategy comes before it.
    auto place = order_.begin() + (order_.empty() ? 0 : 1);
    for (int index = 0; index < std::ssize(strategies); ++index) {
      if (strategies[index].has_budget()) place = order_.insert(place, index) + 1;
    }
  }

  void estimate_layout(int layout) {
    auto const mesh = space_.mesh(layout);
    MeshEstimator estimator(model_, mesh, train_, room_);
    for (auto const micro_batch : space_.micro_batches(mesh)) {
      unless_refused([&] {
        estimator.set_micro_batch(micro_batch);
        estimate_savings(estimator, layout, micro_batch,
                         work_of_a_trial(model_.nodes(), mesh, estimator.micro_batches()));
      });
    }
  }

  /// Replays and offloading never gain time, so they are ranked only as far as they may be needed.
  void estimate_savings(MeshEstimator& estimator, int layout, std::int64_t micro_batch,
                        double work) {
    survey_.settings +=
        std::ssize(order_) * std::ssize(activation_spaces_) * std::ssize(state_spaces_);
    auto const plain = estimator.estimate({}, activation_spaces_[0], state_spaces_[0]);
    // Some options make no difference at some degrees.
    if (!seen_.emplace(micro_batch, plain).second) return;

    auto fastest_that_fits = std::numeric_limits<double>::infinity();
    for (auto const state_space : state_spaces_) {
      for (auto const activation_space : activation_spaces_) {
        for (auto const strategy : order_) {
          auto const& replaying = survey_.replaying[strategy];
          Prospect prospect{
              {layout, micro_batch, strategy, activation_space, state_space},
              estimator.estimate(replaying.value_or(every_layer), activation_space, state_space)};
          prospect.work = work;
          if (!replaying) prospect.roomy = estimator.estimate({}, activation_space, state_space);
          auto const& [seconds, device, host] = prospect.roomy.value_or(prospect.estimate);
          if (seconds >= fastest_that_fits) continue;
          shortlist_.add(prospect);
          if (device <= sure_to_fit * static_cast<double>(room_.memory) &&
              host <= sure_to_fit * static_cast<double>(room_.host_memory)) {
            fastest_that_fits = seconds;
          }
        }
      }
    }
  }

  SearchSpace const& space_;
  ModelCosts& model_;
  TrainSpec const& train_;
  MachineProfile const& room_;
  Shortlist& shortlist_;
  std::vector<Space> activation_spaces_;
  std::vector<Space> state_spaces_;
  std::vector<int> order_;                            // of the strategies to rank
  std::set<std::pair<std::int64_t, Estimate>> seen_;  // at the present degrees
  std::exception_ptr first_refusal_;
  SpaceSurvey survey_;
};

}  // namespace

SpaceSurvey rank_prospects(SearchSpace const& space, ModelCosts& model, TrainSpec const& train,
                           MachineProfile const& room, Shortlist& shortlist,
                           std::function<bool()> const& goes_on) {
  return Prospector(space, model, train, room, shortlist).run(goes_on);
}

}  // namespace keel
