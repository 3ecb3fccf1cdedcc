#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "device/device.hpp"
#include "plan/plan.hpp"

namespace keel {

/// The line of ranks along one mesh axis that passes through this rank.
struct Axis {
  int degree = 1;
  int coordinate = 0;
  int first_rank = 0;
  int stride = 1;

  int rank_at(int at) const { return first_rank + at * stride; }
};

/// Throws unless the degrees multiply to `ranks`.
std::vector<Axis> axes_through(int rank, int ranks, std::vector<int> const& degrees);

/// Some bytes of a collective's `from` or `to`.
struct Share {
  std::int64_t offset = 0;
  std::int64_t bytes = 0;
};

/// The members of one collective and their shares of it. A send or receive has only its peer.
class Group {
 public:
  /// Throws if the collective does not fit the axis or its ranges.
  void assign(Collective const& collective, Axis const& axis, ArenaRange from, ArenaRange to);

  int size() const { return static_cast<int>(coordinates_.size()); }
  int self() const { return self_; }
  int coordinate(int member) const { return coordinates_[member]; }

  /// The member's part of the longer operand, or of `from` in an all-to-all. An all-reduce is cut
  /// into even shares.
  Share share(int member) const { return shares_[member]; }
  /// All-to-all only: the member's part of `to`.
  Share received(int member) const { return received_[member]; }

 private:
  std::vector<int> coordinates_;
  int self_ = -1;
  std::vector<Share> shares_;
  std::vector<Share> received_;
};

/// "the all_reduce 'bucket 3' on mesh axis 0".
std::string describe(Collective const& collective);

}  // namespace keel
