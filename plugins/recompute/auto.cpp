// Takes the cheapest of a list of candidates whose real peak fits. The list never depends on the
// budget, which is why more budget cannot cost more FLOPs.

#include <array>
#include <cstdio>
#include <keel/plugin.hpp>
#include <limits>
#include <map>
#include <optional>
#include <set>

#include "auto/ladder.hpp"
#include "layers.hpp"

namespace keel::recompute {
namespace {

/// A graph with no more distinct choices than this has them all tried.
constexpr std::size_t max_enumerated = 4096;
/// Every setting of `refined` is tried for this many of the model's tags.
constexpr std::size_t max_tags = 10;
/// A stage's plan has a pass over its nodes for each stage, and each stage searches. Where the
/// product is above this, the search affords only one bisection.
constexpr std::size_t max_scanned_work = 8000;
constexpr std::size_t max_bisected = 31;

RecomputeChoice to_choice(Dropped const& dropped) {
  RecomputeChoice choice(dropped.size());
  for (std::size_t i = 0; i < dropped.size(); ++i) choice[i].recompute = dropped[i];
  return choice;
}

/// The activations that backward or some replay reads.
std::vector<bool> needed_under(RecomputeProblem const& problem, Dropped const& dropped) {
  std::vector<bool> needed;
  for (auto const& activation : problem.activations) needed.push_back(activation.read_by_backward);
  for (auto node = problem.nodes.rbegin(); node != problem.nodes.rend(); ++node) {
    auto const wanted = [&](int output) { return needed[output] && dropped[output]; };
    if (std::none_of(node->outputs.begin(), node->outputs.end(), wanted)) continue;
    for (int const input : node->inputs) needed[input] = true;
  }
  return needed;
}

/// Leaves out what nobody needs, so that choices with one effect compare equal.
Dropped effect_of(RecomputeProblem const& problem, RecomputeChoice const& choice) {
  Dropped dropped;
  for (auto const& policy : choice) dropped.push_back(policy.recompute);
  auto const needed = needed_under(problem, dropped);
  for (std::size_t i = 0; i < dropped.size(); ++i) dropped[i] = dropped[i] && needed[i];
  return dropped;
}

/// Every choice with an effect of its own, unless there are too many.
std::optional<std::vector<Dropped>> all_choices(RecomputeProblem const& problem) {
  std::vector<Dropped> choices = {Dropped(problem.activations.size())};
  std::vector<std::vector<bool>> needed = {needed_under(problem, choices[0])};
  for (auto node = problem.nodes.rbegin(); node != problem.nodes.rend(); ++node) {
    for (int const output : node->outputs) {
      for (std::size_t i = 0, count = choices.size(); i < count; ++i) {
        if (!needed[i][output]) continue;
        if (choices.size() == max_enumerated) return std::nullopt;
        choices.push_back(choices[i]);
        needed.push_back(needed[i]);
        choices.back()[output] = true;
        for (int const input : node->inputs) needed.back()[input] = true;
      }
    }
  }
  return choices;
}

/// What `full` and `refined` can choose when they treat all layers alike.
std::set<Dropped> settings_of_other_strategies(RecomputeProblem const& problem) {
  std::set<Dropped> settings;
  auto const tags = std::min(problem.tags.size(), max_tags);
  std::vector<unsigned> tags_of_node;
  for (auto const& node : problem.nodes) {
    auto& bits = tags_of_node.emplace_back(0);
    for (std::size_t tag = 0; tag < tags; ++tag) {
      if (has_tag(node, problem.tags[tag])) bits |= 1U << tag;
    }
  }
  for (unsigned subset = 0; subset < 1U << tags; ++subset) {
    auto const tagged = [&](ForwardNode const& node) {
      return (tags_of_node[&node - problem.nodes.data()] & subset) != 0;
    };
    settings.insert(effect_of(problem, replay_all_but(problem, tagged)));
  }
  for (auto const& tag : problem.tags) {
    auto const tagged = [&](ForwardNode const& node) { return has_tag(node, tag); };
    settings.insert(effect_of(problem, replay_only(problem, tagged)));
  }
  return settings;
}

struct Candidate {
  Dropped dropped;
  double flops = 0;
  std::int64_t bytes = 0;  // kept, if worked out
};

class Search {
 public:
  explicit Search(RecomputeProblem const& problem)
      : problem_(problem), budget_(problem.options["budget"].integer()) {}

  RecomputeChoice run() {
    Candidate const none = {Dropped(problem_.activations.size())};
    if (try_out(none)) return to_choice(none.dropped);

    if (auto choices = all_choices(problem_)) {
      scan(cheapest_first(std::move(*choices)));
    } else {
      search_large_graph();
    }
    if (!best_) refuse();
    return to_choice(best_->dropped);
  }

 private:
  std::vector<Candidate> cheapest_first(std::vector<Dropped> choices) const {
    std::vector<Candidate> candidates;
    for (auto& dropped : choices) {
      double const flops = problem_.flops(to_choice(dropped));
      candidates.push_back({std::move(dropped), flops});
    }
    std::stable_sort(candidates.begin(), candidates.end(),
                     [](Candidate const& a, Candidate const& b) { return a.flops < b.flops; });
    return candidates;
  }

  std::int64_t peak_of(Dropped const& dropped) {
    auto const [known, is_new] = peaks_.try_emplace(dropped);
    if (is_new) known->second = problem_.peak(to_choice(dropped));
    least_peak_ = std::min(least_peak_, known->second);
    return known->second;
  }

  bool try_out(Candidate const& candidate) {
    if (peak_of(candidate.dropped) > budget_) return false;
    if (!best_ || candidate.flops < best_->flops) best_ = candidate;
    return true;
  }

  void scan(std::vector<Candidate> const& candidates) {
    for (auto const& candidate : candidates) {
      if ((best_ && candidate.flops >= best_->flops) || try_out(candidate)) return;
    }
  }

  /// Returns the index of the candidate that failed last, or -1 if none did.
  int bisect(std::vector<Candidate> const& candidates) {
    int fails = -1;
    int fits = static_cast<int>(candidates.size());
    while (fits - fails > 1) {
      int const middle = (fails + fits) / 2;
      (try_out(candidates[middle]) ? fits : fails) = middle;
    }
    return fails;
  }

  void search_large_graph() {
    auto const stretches = stretches_of(problem_);
    auto const inner = inner_activations(problem_, stretches);
    auto const ladder = cheapest_first(ladder_of(problem_, stretches, inner));
    auto all = settings_of_other_strategies(problem_);
    for (auto const& rung : ladder) all.insert(rung.dropped);
    std::vector<Dropped> hopeful(all.begin(), all.end());
    auto const stages = static_cast<std::size_t>(problem_.stages);
    if (stages > 1 && problem_.nodes.size() * stages * stages > max_scanned_work) {
      bisect(best_trades(std::move(hopeful)));
      return;
    }

    // The peak does not fall steadily along the ladder, so a bisection only rules out what keeps
    // far more than a rung that did not fit.
    int const failed = bisect(ladder);
    if (failed >= 0) {
      auto const& rung = ladder[failed].dropped;
      auto const limit = kept_bytes(rung, inner) + slack(inner, copies_kept(rung, inner));
      std::erase_if(hopeful, [&](Dropped const& d) { return kept_bytes(d, inner) > limit; });
    }
    scan(cheapest_first(std::move(hopeful)));
  }

  /// Those that no other beats in both kept bytes and FLOPs, the cheapest first.
  std::vector<Candidate> best_trades(std::vector<Dropped> choices) const {
    std::vector<bool> const everything(problem_.activations.size(), true);
    auto candidates = cheapest_first(std::move(choices));
    for (auto& candidate : candidates) candidate.bytes = kept_bytes(candidate.dropped, everything);
    keep_frontier(candidates, max_bisected);
    std::reverse(candidates.begin(), candidates.end());
    return candidates;
  }

  std::int64_t kept_bytes(Dropped const& dropped, std::vector<bool> const& inner) const {
    auto const needed = needed_under(problem_, dropped);
    std::int64_t bytes = 0;
    for (std::size_t i = 0; i < dropped.size(); ++i) {
      if (inner[i] && needed[i] && !dropped[i]) bytes += problem_.activations[i].bytes;
    }
    return bytes;
  }

  /// How many micro-batches' activations are held at once, judged by what a choice saves.
  std::int64_t copies_kept(Dropped const& dropped, std::vector<bool> const& inner) {
    Dropped const none(dropped.size());
    auto const spared = kept_bytes(none, inner) - kept_bytes(dropped, inner);
    if (spared <= 0) return 1;
    return std::max<std::int64_t>(1, (peak_of(none) - peak_of(dropped)) / spared);
  }

  /// How much more than another a choice can keep and still have the lower peak: by what replays
  /// hold for a while, by inputs of stretches that only replays need, and by gaps in the arena.
  std::int64_t slack(std::vector<bool> const& inner, std::int64_t copies) const {
    std::map<int, std::int64_t> bytes_of_layer;
    std::int64_t largest_layer = 0;
    std::int64_t inputs = 0;
    std::int64_t saved = 0;
    for (std::size_t i = 0; i < inner.size(); ++i) {
      auto const& activation = problem_.activations[i];
      int const layer = activation.node < 0 ? -1 : problem_.nodes[activation.node].layer;
      largest_layer = std::max(largest_layer, bytes_of_layer[layer] += activation.bytes);
      if (activation.read_by_backward) {
        saved += activation.bytes;
      } else if (!inner[i]) {
        inputs += activation.bytes;
      }
    }
    return largest_layer / copies + inputs + saved / 25;
  }

  [[noreturn]] void refuse() const {
    throw DoesNotFit(problem_.options["budget"].position(),
                     "recompute.budget is " + describe(budget_) + ", but the least that fits is " +
                         describe(least_peak_) +
                         ". Raise it, or make room with a smaller train.micro_batch, with sharding "
                         "(parallel.data.zero, parallel.tensor, parallel.pipeline), or with "
                         "optimizer.offload and recompute.offload.",
                     least_peak_);
  }

  /// The exact number, which the user can copy into the spec, and a readable one.
  static std::string describe(std::int64_t bytes) {
    bool const large = bytes >= std::int64_t{1} << 30;
    std::array<char, 32> rounded{};
    std::snprintf(rounded.data(), rounded.size(), "%.2f %s",
                  std::ldexp(static_cast<double>(bytes), large ? -30 : -20), large ? "GiB" : "MiB");
    return std::to_string(bytes) + " bytes (" + rounded.data() + ")";
  }

  RecomputeProblem const& problem_;
  std::int64_t budget_;
  std::int64_t least_peak_ = std::numeric_limits<std::int64_t>::max();
  std::map<Dropped, std::int64_t> peaks_;
  std::optional<Candidate> best_;
};

/// The same problem with seconds in the place of FLOPs.
RecomputeProblem timed(RecomputeProblem const& counted) {
  auto problem = counted;
  auto const seconds = counted.seconds(counted.options["machine"]);
  for (std::size_t i = 0; i < seconds.size(); ++i) problem.nodes[i].flops = seconds[i];
  problem.flops = [&counted, seconds](RecomputeChoice const& choice) {
    auto const replayed = effect_of(counted, choice);
    double sum = 0;
    for (std::size_t i = 0; i < seconds.size(); ++i) {
      auto const is_replayed = [&](int output) { return replayed[output]; };
      if (std::ranges::any_of(counted.nodes[i].outputs, is_replayed)) sum += seconds[i];
    }
    return sum;
  };
  return problem;
}

RecomputeChoice choose_auto(RecomputeProblem const& problem) {
  if (problem.options["machine"].is_null()) return Search(problem).run();
  return Search(timed(problem)).run();
}

}  // namespace
}  // namespace keel::recompute

KEEL_PLUGIN(registry) {
  registry.add(keel::RecomputeDef{
      .name = "auto",
      .summary = "Replays the fewest FLOPs, or seconds, that make the plan fit a budget.",
      .options = {{.name = "budget",
                   .type = keel::OptionType::bytes,
                   .help = "The most device memory that any rank may plan for.",
                   .required = true,
                   .min = 1},
                  {.name = "machine",
                   .type = keel::OptionType::text,
                   .help =
                       "A machine profile, to count seconds with traffic in the place of FLOPs."}},
      .choose = keel::recompute::choose_auto,
  });
}
