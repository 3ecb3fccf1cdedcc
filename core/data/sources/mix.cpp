#include "data/sources/mix.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace keel {

bool is_mix(Value const& named) {
  return named.kind() == Value::Kind::list && !named.items().empty() &&
         named.items().front().kind() == Value::Kind::map;
}

Paths files_named_by(Value const& named) {
  if (named.kind() != Value::Kind::text && named.kind() != Value::Kind::list) return {};
  if (!is_mix(named)) return find_data_files(named);
  Paths files;
  for (auto const& part : named.items()) {
    for (auto& file : find_data_files(part["path"])) files.push_back(std::move(file));
  }
  return files;
}

Turns::Turns(std::vector<double> const& weights) {
  double const total = std::accumulate(weights.begin(), weights.end(), 0.0);
  for (double const weight : weights) {
    sums_.push_back(sums_.back() + std::max(std::llround(weight / total * 0x1p52), 1LL));
  }
}

// The parts are halved again and again. The first half gets its share, rounded, so no position
// depends on a count kept along the way.
std::int64_t Turns::in_first_half(std::size_t begin, std::size_t end, std::int64_t count) const {
  __int128_t const share = sums_[(begin + end) / 2] - sums_[begin];
  __int128_t const whole = sums_[end] - sums_[begin];
  return static_cast<std::int64_t>((count * share + whole / 2) / whole);
}

Turns::Turn Turns::at(std::int64_t position) const {
  std::size_t begin = 0;
  for (auto end = sums_.size() - 1; end - begin > 1;) {
    auto const taken = in_first_half(begin, end, position);
    bool const is_first = in_first_half(begin, end, position + 1) > taken;
    position = is_first ? taken : position - taken;
    (is_first ? end : begin) = (begin + end) / 2;
  }
  return {begin, position};
}

std::int64_t Turns::turns_of(std::size_t part, std::int64_t count) const {
  for (std::size_t begin = 0, end = sums_.size() - 1; end - begin > 1;) {
    auto const taken = in_first_half(begin, end, count);
    bool const is_first = part < (begin + end) / 2;
    count = is_first ? taken : count - taken;
    (is_first ? end : begin) = (begin + end) / 2;
  }
  return count;
}

}  // namespace keel
