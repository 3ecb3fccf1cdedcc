#include "run/tune/shortlist.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

namespace keel {
namespace {

constexpr double never = std::numeric_limits<double>::infinity();
constexpr std::size_t kept_for_speed = 4000;
constexpr std::size_t kept_for_size = 500;
/// Each decision that sets two settings apart leaves this much of what one tells of the other.
constexpr double told_per_decision = 0.25;
/// What the mean error of all plans weighs beside those.
constexpr double weight_of_the_mean = 0.02;
/// A setting that seems 1% too large has to seem this many percent faster to be planned.
constexpr double cost_of_excess = 8;
/// A budget drops the cheapest activations first: a share s of them costs s to this power of all.
/// It is near 1, since backward already does without most of the cheap ones.
constexpr double thrift = 1.25;
/// A budget takes dozens of plans, so it has to promise this much more than a setting without.
constexpr double cost_of_a_budget = 1.01;
/// Likewise, a setting whose plans would take all the work that the search may do.
constexpr double cost_of_all_work = 0.02;

double seconds_within_budget(Prospect const& prospect, double share_of_a_byte) {
  auto const& [setting, frugal, roomy, work] = prospect;
  if (!roomy) return frugal.seconds;
  auto const least = frugal.device * share_of_a_byte;
  auto const most = roomy->device * share_of_a_byte;
  auto const dropped = most <= least ? 0 : std::clamp((most - 1) / (most - least), 0.0, 1.0);
  return std::lerp(roomy->seconds, frugal.seconds, std::pow(dropped, thrift));
}

}  // namespace

Shortlist::Shortlist(SearchSpace const& space, MachineProfile const& room, double doubt,
                     double most_work)
    : space_(space), room_(room), doubt_(doubt), most_work_(most_work) {}

void Shortlist::widen(double doubt, double most_work) {
  doubt_ = doubt;
  most_work_ = most_work;
}

void Shortlist::add(Prospect const& prospect) {
  entries_.push_back({prospect});
  if (entries_.size() > 4 * kept_for_speed) keep_the_best();
}

void Shortlist::keep_the_best() {
  std::vector<bool> is_kept(entries_.size(), false);
  auto const keep = [&](std::size_t count, auto const& score_of) {
    std::vector<std::pair<double, std::size_t>> order;
    for (auto const& entry : entries_) order.emplace_back(score_of(entry), order.size());
    std::ranges::sort(order);
    for (std::size_t place = 0; place < std::min(count, order.size()); ++place)
      is_kept[order[place].second] = true;
  };
  keep(kept_for_speed, [&](Entry const& entry) { return score(entry); });
  keep(kept_for_size, [&](Entry const& entry) { return expect(entry, 0).share; });
  std::vector<Entry> kept;
  for (std::size_t index = 0; index < entries_.size(); ++index) {
    if (is_kept[index]) kept.push_back(entries_[index]);
  }
  entries_ = std::move(kept);
}

Shortlist::Expected Shortlist::expect(Entry const& entry, double doubt) const {
  auto const& estimate = entry.prospect.estimate;
  auto const unknown = weight_of_the_mean / (weight_of_the_mean + entry.errors.weight);
  auto const factor = [&](double Errors::*figure, double optimism) {
    // That some estimates were too hopeful says little of settings that are unlike them.
    auto const mean = std::min(0.0, overall_.*figure / std::max(overall_.weight, 1.0));
    return std::exp(unknown * (entry.errors.*figure / weight_of_the_mean + mean - optimism));
  };
  // Memory is the better known of the two.
  auto const share_of_a_byte =
      factor(&Errors::device, doubt / 2) / static_cast<double>(room_.memory);
  return {seconds_within_budget(entry.prospect, share_of_a_byte) * factor(&Errors::seconds, doubt),
          std::max(estimate.device * share_of_a_byte,
                   estimate.host / static_cast<double>(room_.host_memory))};
}

double Shortlist::score(Entry const& entry) const {
  auto const [seconds, share] = expect(entry, doubt_);
  auto const share_of_work = entry.prospect.work / most_work_;
  return seconds * (entry.prospect.roomy ? cost_of_a_budget : 1) *
         (1 + cost_of_excess * std::max(0.0, share - 1)) *
         (1 + cost_of_all_work * share_of_work * share_of_work);
}

template <class Score>
std::optional<Prospect> Shortlist::take(Score const& score_of, double below) {
  if (entries_.size() > kept_for_speed + kept_for_size) keep_the_best();
  auto const best = std::ranges::min_element(entries_, {}, score_of);
  if (best == entries_.end() || score_of(*best) >= below) return std::nullopt;
  taken_ = *best;
  entries_.erase(best);
  return taken_.prospect;
}

std::optional<Prospect> Shortlist::take_fastest(double seconds, double margin) {
  auto const score_if_worth_it = [&](Entry const& entry) {
    auto const own = score(entry);
    return entry.prospect.roomy && own >= seconds ? never : own;
  };
  return take(score_if_worth_it, seconds * (1 + margin));
}

std::optional<Prospect> Shortlist::take_safe() {
  auto const score_if_safe = [&](Entry const& entry) {
    return !entry.prospect.roomy && expect(entry, 0).share <= 1 ? score(entry) : never;
  };
  return take(score_if_safe, never);
}

std::optional<Prospect> Shortlist::take_smallest(double share) {
  return take([&](Entry const& entry) { return expect(entry, doubt_).share; }, share);
}

bool Shortlist::has_hope() const {
  return std::ranges::any_of(entries_,
                             [&](Entry const& entry) { return expect(entry, 0).share <= 1; });
}

void Shortlist::spread(Setting const& from, Errors const& errors) {
  for (auto& entry : entries_) {
    auto const weight = std::pow(told_per_decision, space_.distance(from, entry.prospect.setting));
    entry.errors.weight += weight;
    entry.errors.seconds += weight * errors.seconds;
    entry.errors.device += weight * errors.device;
  }
}

void Shortlist::learn(Prospect const& planned, Estimate const& exact) {
  auto estimate = planned.estimate;
  if (planned.roomy) {
    // It filled its budget, which tells nothing of the estimate.
    estimate.device = exact.device;
    estimate.seconds = seconds_within_budget(planned, 1 / static_cast<double>(room_.memory));
  }
  Errors const errors{1, std::log(exact.seconds / estimate.seconds),
                      std::log(exact.device / estimate.device)};
  spread(planned.setting, errors);
  overall_ = {overall_.weight + 1, overall_.seconds + errors.seconds,
              overall_.device + errors.device};
}

void Shortlist::learn_refusal(Setting const& setting) { spread(setting, {1, std::log(1.5), 0}); }

}  // namespace keel
