#include "kernels/cpu/attention_work.hpp"

#include <algorithm>
#include <stdexcept>

#include "kernels/cpu/instructions.hpp"
#include "ops/scratch.hpp"

namespace keel::cpu {
namespace {

/// With this many tasks for each thread, the last to finish keeps the others waiting little.
constexpr Index tasks_per_thread = 4;
/// What loading and storing a query costs, in keys.
constexpr Index query_overhead = 32;

class Divider {
 public:
  explicit Divider(Attention const& problem) : sight_(sight_of(problem)) {}

  AttentionTask whole(Passage const& passage) const {
    return costed({passage, passage.queries, passage.document});
  }

  void cut_queries(Passage const& passage, Index parts, std::vector<AttentionTask>& tasks) const {
    for (auto const queries : cut(passage.queries, passage.strip, parts))
      tasks.push_back(costed({passage, queries, passage.document, true, false}));
  }

  void cut_keys(Passage const& passage, Index parts, std::vector<AttentionTask>& tasks) const {
    for (auto const tokens : cut(passage.document, scratch::row_unit * sight_.stripes(), parts))
      tasks.push_back(costed({passage, strips_that_read(passage, tokens), tokens, false, true}));
  }

 private:
  static std::vector<TokenRange> cut(TokenRange range, Index unit, Index parts) {
    Index const step = round_up(ceil_div(range.size(), parts), unit);
    std::vector<TokenRange> ranges;
    for (Index first = range.first; first < range.end; first += step)
      ranges.push_back({first, std::min(first + step, range.end)});
    return ranges;
  }

  TokenRange strips_that_read(Passage const& passage, TokenRange tokens) const {
    auto const all = passage.queries;
    TokenRange hull{all.end, all.first};
    for (Index stripe = 0; stripe < sight_.stripes(); ++stripe) {
      auto const readers = sight_.readers(passage.row, all, sight_.stored(tokens, stripe), stripe);
      if (readers.size() == 0) continue;
      hull = {std::min(hull.first, readers.first), std::max(hull.end, readers.end)};
    }
    if (hull.size() == 0) return {all.first, all.first};
    return {hull.first - (hull.first - all.first) % passage.strip,
            std::min(all.end, all.first + round_up(hull.end - all.first, passage.strip))};
  }

  AttentionTask costed(AttentionTask task) const {
    Index const queries = task.queries.size();
    if (queries == 0) return task;
    auto const typical = sight_.tokens(task.passage.row, task.queries.first + queries / 2);
    task.cost = queries * (typical.within(task.tokens).size() + query_overhead);
    return task;
  }

  Sight sight_;
};

}  // namespace

std::vector<Passage> passages_of(Attention const& problem) {
  auto const sight = sight_of(problem);
  auto const first_query = problem.visibility.first_query;
  if (sight.stripes() > 1 &&
      sight.stripe_of_key(first_query) != sight.stripe_of_key(first_query + problem.queries - 1))
    throw std::logic_error("a layout split the tokens before they were dealt to the ranks");
  bool const on_amx = instructions_for(problem.dtype) == Instructions::amx;
  Index const strip = on_amx ? scratch::amx_query_tile : scratch::query_tile;
  std::vector<Passage> passages;
  for (Index row = 0; row < problem.batch; ++row) {
    for (Index first = 0; first < problem.queries; first = passages.back().queries.end) {
      auto const document = sight.document(row, first);
      Index end = sight.has_places() ? first + 1 : problem.queries;
      auto const goes_on = [&] {
        if (document.size() == 0) return sight.is_filler(row, end);
        return sight.document(row, end).first == document.first &&
               sight.place(row, end).example == sight.place(row, first).example;
      };
      while (end < problem.queries && goes_on()) ++end;
      bool const fits = document.first >= 0 && document.end <= problem.keys &&
                        (!sight.has_places() || document.size() <= problem.padded_length);
      if (!fits) throw std::logic_error("a document reaches outside its row");
      // In a short causal passage, most of a tall tile would be hidden.
      bool const is_short = problem.visibility.causal && end - first <= scratch::key_tile;
      passages.push_back({row, {first, end}, document, strip / (is_short ? 2 : 1)});
    }
  }
  return passages;
}

std::vector<AttentionTask> attention_tasks(Attention const& problem,
                                           std::vector<Passage> const& passages, bool backward,
                                           Index threads) {
  Divider const divider(problem);
  Index total = 0;
  for (auto const& passage : passages) {
    if (passage.document.size() > 0) total += divider.whole(passage).cost * problem.heads;
  }
  Index const share = std::max<Index>(total / threads, 1);

  std::vector<AttentionTask> tasks;
  for (auto const& passage : passages) {
    if (passage.document.size() == 0) continue;
    auto const whole = divider.whole(passage);
    Index const parts = threads == 1 ? 1 : ceil_div(whole.cost * tasks_per_thread, share);
    // Apart, the gradients of queries and of keys each make the scores: 7 products in place of 5.
    bool const worth_cutting = backward ? 2 * whole.cost > 3 * share : parts > 1;
    if (!worth_cutting) {
      tasks.push_back(whole);
      continue;
    }
    divider.cut_queries(passage, parts, tasks);
    if (backward) divider.cut_keys(passage, parts, tasks);
  }
  std::stable_sort(tasks.begin(), tasks.end(),
                   [](auto const& a, auto const& b) { return a.cost > b.cost; });
  return tasks;
}

}  // namespace keel::cpu
