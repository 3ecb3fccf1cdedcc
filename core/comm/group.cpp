#include "comm/group.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <functional>
#include <numeric>
#include <stdexcept>

#include "plan/describe.hpp"

namespace keel {
namespace {

using Kind = Collective::Kind;

void require(bool holds, Collective const& collective, char const* fault) {
  if (!holds) throw std::logic_error(fmt::format("{} {}", describe(collective), fault));
}

/// Lays the counts end to end, and returns their bytes.
std::int64_t lay_out(std::vector<Share>& shares, std::vector<std::int64_t> const& counts,
                     DType dtype) {
  shares.clear();
  std::int64_t end = 0;
  for (auto const count : counts) {
    shares.push_back({end, count * size_of(dtype)});
    end += shares.back().bytes;
  }
  return end;
}

}  // namespace

std::vector<Axis> axes_through(int rank, int ranks, std::vector<int> const& degrees) {
  int stride = std::accumulate(degrees.begin(), degrees.end(), 1, std::multiplies<>());
  if (stride != ranks) {
    throw std::logic_error(fmt::format("a mesh of {} ranks cannot run on {}", stride, ranks));
  }
  std::vector<Axis> axes;
  for (int const degree : degrees) {
    stride /= degree;
    int const coordinate = rank / stride % degree;
    axes.push_back({degree, coordinate, rank - coordinate * stride, stride});
  }
  return axes;
}

void Group::assign(Collective const& collective, Axis const& axis, ArenaRange from, ArenaRange to) {
  auto const& c = collective;
  coordinates_.assign(c.members.begin(), c.members.end());
  for (int at = 0; c.members.empty() && at < axis.degree; ++at) coordinates_.push_back(at);
  require(
      coordinates_.front() >= 0 && coordinates_.back() < axis.degree &&
          std::ranges::adjacent_find(coordinates_, std::greater_equal<>()) == coordinates_.end(),
      c, "has members that are not rising coordinates of its axis");
  self_ = static_cast<int>(std::ranges::find(coordinates_, axis.coordinate) - coordinates_.begin());
  bool const to_a_peer = c.kind == Kind::send || c.kind == Kind::receive;
  require(to_a_peer ? size() == 1 && self_ == 1 : self_ < size(), c,
          to_a_peer ? "needs one other rank as its peer" : "does not have this rank as a member");
  require(c.counts.size() == (c.kind == Kind::all_reduce ? 1 : coordinates_.size()) &&
              (c.kind != Kind::all_to_all || c.receive_counts.size() == c.counts.size()),
          c, "has the wrong number of counts");

  std::int64_t read = lay_out(shares_, c.counts, c.dtype);
  std::int64_t written = read;
  switch (c.kind) {
    case Kind::all_reduce:
      shares_.clear();
      for (int member = 0; member < size(); ++member) {
        auto const first = c.counts[0] * member / size();
        auto const last = c.counts[0] * (member + 1) / size();
        shares_.push_back({first * size_of(c.dtype), (last - first) * size_of(c.dtype)});
      }
      break;
    case Kind::all_gather: read = share(self_).bytes; break;
    case Kind::reduce_scatter: written = share(self_).bytes; break;
    case Kind::all_to_all:
      written = lay_out(received_, c.receive_counts, c.dtype);
      require(share(self_).bytes == received(self_).bytes, c,
              "sends itself another count than it receives");
      break;
    case Kind::send: written = 0; break;
    case Kind::receive: read = 0; break;
  }
  require(read <= from.bytes && written <= to.bytes, c, "moves more bytes than its spans hold");
  require((read == 0 || from.space == Space::device) && (written == 0 || to.space == Space::device),
          c, "is not on device memory");
}

std::string describe(Collective const& collective) {
  return fmt::format("the {} '{}' on mesh axis {}", name_of(collective.kind), collective.label,
                     collective.axis);
}

}  // namespace keel
