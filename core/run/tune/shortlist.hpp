#pragma once

#include <optional>

#include "run/tune/estimate.hpp"
#include "run/tune/search_space.hpp"

namespace keel {

/// A setting that has not been planned.
struct Prospect {
  Setting setting;
  Estimate estimate;  // under a budget, if it replays every layer
  /// Under a budget, if it replays nothing. The truth lies between the two.
  std::optional<Estimate> roomy = {};
  double work = 0;  // about what it takes to plan and verify
};

/// Orders settings by their estimates, and corrects each by the plans of those that are like it.
class Shortlist {
 public:
  /// `room` has the memory that may be used. `doubt` is the share by which a setting that is like
  /// no planned one may beat its estimate. The first two must outlive it.
  Shortlist(SearchSpace const& space, MachineProfile const& room, double doubt, double most_work);

  void widen(double doubt, double most_work);

  /// It keeps only the fastest and the smallest.
  void add(Prospect const& prospect);

  /// Removes the most promising one, unless none may take less than `seconds`. One without a
  /// budget is cheap to plan, and may take longer by the share `margin`.
  std::optional<Prospect> take_fastest(double seconds, double margin = 0);
  /// Removes the fastest that is expected to fit as it is, without a budget.
  std::optional<Prospect> take_safe();
  /// Removes the one that needs the least share of the room, if that may be below `share`.
  std::optional<Prospect> take_smallest(double share);
  /// Undoes the last of these three.
  void put_back() { entries_.push_back(taken_); }
  /// Whether any is expected to fit.
  bool has_hope() const;

  void learn(Prospect const& planned, Estimate const& exact);
  /// Makes those like it less promising.
  void learn_refusal(Setting const& setting);

 private:
  /// Weighted sums of the logarithms of exact over estimated figures.
  struct Errors {
    double weight = 0;
    double seconds = 0;
    double device = 0;
  };
  struct Entry {
    Prospect prospect;
    Errors errors = {};
  };
  struct Expected {
    double seconds = 0;
    double share = 0;
  };

  Expected expect(Entry const& entry, double doubt) const;
  double score(Entry const& entry) const;
  void spread(Setting const& from, Errors const& errors);
  void keep_the_best();
  template <class Score>
  std::optional<Prospect> take(Score const& score_of, double below);

  SearchSpace const& space_;
  MachineProfile const& room_;
  double doubt_;
  double most_work_;
  std::vector<Entry> entries_;
  Entry taken_;
  Errors overall_;
};

}  // namespace keel
