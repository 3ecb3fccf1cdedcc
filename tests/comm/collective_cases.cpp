#include "collective_cases.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <keel/half.hpp>
#include <numeric>

#include "comm/group.hpp"

namespace keel::test {
namespace {

using Kind = Collective::Kind;
using Counts = std::vector<std::int64_t>;
using Numbers = std::vector<double>;

template <class T>
void append(std::string& bytes, T value) {
  bytes.append(reinterpret_cast<char const*>(&value), sizeof value);
}

std::string stored(Numbers const& numbers, DType dtype) {
  std::string bytes;
  for (double const number : numbers) {
    auto const narrow = static_cast<float>(number);
    switch (dtype) {
      case DType::f32: append(bytes, narrow); break;
      case DType::bf16: append(bytes, BFloat16(narrow)); break;
      case DType::f16: append(bytes, Float16(narrow)); break;
      case DType::i32: append(bytes, static_cast<std::int32_t>(number)); break;
      case DType::f64: append(bytes, number); break;
    }
  }
  return bytes;
}

std::int64_t sum_of(Counts const& counts, int members) {
  return std::accumulate(counts.begin(), counts.begin() + members, std::int64_t{0});
}

/// One choice of axis, members and dtype.
class Trial {
 public:
  Trial(Rig const& rig, int axis, Axis line, std::vector<int> const& members, DType dtype)
      : rig_(rig),
        line_(line),
        members_(members),
        base_{.label = "test", .axis = axis, .members = members, .dtype = dtype} {
    for (int at = 0; members.empty() && at < line.degree; ++at) members_.push_back(at);
    self_ = static_cast<int>(std::find(members_.begin(), members_.end(), line.coordinate) -
                             members_.begin());
    exact_ = !rig.ordered_sums;
  }

  int size() const { return static_cast<int>(members_.size()); }
  bool takes_part() const { return self_ < size(); }

  void all_reduce(std::int64_t count, bool in_place) const {
    run(with(Kind::all_reduce, {count}), of(self_, 0, count), sums(0, count), 0,
        in_place ? 0 : apart);
  }

  void reduce_scatter(Counts const& counts, bool in_place) const {
    auto const first = sum_of(counts, self_);
    run(with(Kind::reduce_scatter, counts), of(self_, 0, sum_of(counts, size())),
        sums(first, counts[self_]), 0, in_place ? first : apart);
  }

  void all_gather(Counts const& counts, bool in_place) const {
    Numbers whole;
    for (int member = 0; member < size(); ++member) {
      for (double const number : of(member, 0, counts[member])) whole.push_back(number);
    }
    run(with(Kind::all_gather, counts), of(self_, 0, counts[self_]), whole,
        in_place ? sum_of(counts, self_) : apart, 0);
  }

  void all_to_all() const {
    auto const counts_of = [&](int sender) {
      Counts counts;
      for (int member = 0; member < size(); ++member)
        counts.push_back((2 * sender + member) % 3 * 101);
      return counts;
    };
    Collective collective = with(Kind::all_to_all, counts_of(self_));
    Numbers arrivals;
    for (int member = 0; member < size(); ++member) {
      Counts const theirs = counts_of(member);
      collective.receive_counts.push_back(theirs[self_]);
      for (double const number : of(member, sum_of(theirs, self_), theirs[self_]))
        arrivals.push_back(number);
    }
    run(collective, of(self_, 0, sum_of(collective.counts, size())), arrivals, 0, apart);
  }

  void pass_along(std::int64_t count) const {
    for (int const peer : {self_ - 1, self_ + 1}) {
      if (peer < 0 || peer == size()) continue;
      bool const sends = peer > self_;
      Collective collective = with(sends ? Kind::send : Kind::receive, {count});
      collective.members = {members_[peer]};
      run(collective, of(self_, 0, sends ? count : 0), of(peer, 0, sends ? 0 : count), 0, apart);
    }
  }

 private:
  static constexpr std::int64_t apart = 32768;

  /// Each dtype holds these exactly. Unless `exact_`, their sums depend on order and on precision.
  Numbers of(int member, std::int64_t first, std::int64_t count) const {
    Numbers numbers;
    for (auto i = first; i < first + count; ++i) {
      auto const mixed = (i * 31 + line_.rank_at(members_[member]) * 17 + i * i * member) % 61;
      double number = static_cast<double>(mixed) - 30;
      if (!exact_ && base_.dtype != DType::i32)
        number = std::ldexp(number, static_cast<int>(mixed % 5) * 6 - 18);
      numbers.push_back(i % 7 == 3 ? -0.0 : number);
    }
    return numbers;
  }

  Numbers sums(std::int64_t first, std::int64_t count) const {
    Numbers total = of(0, first, count);
    for (int member = 1; member < size(); ++member) {
      Numbers const term = of(member, first, count);
      for (std::int64_t i = 0; i < count; ++i) {
        total[i] += term[i];
        if (base_.dtype != DType::f64) total[i] = static_cast<float>(total[i]);
      }
    }
    return total;
  }

  Collective with(Kind kind, Counts counts) const {
    Collective collective = base_;
    collective.kind = kind;
    collective.counts = std::move(counts);
    return collective;
  }

  /// Compares bits, and the bytes just past the result as well.
  void run(Collective const& collective, Numbers const& input, Numbers const& expected,
           std::int64_t from_element, std::int64_t to_element) const {
    INFO(describe(collective), " of ", to_string(base_.dtype), " among ", size());
    auto const range = [&](std::int64_t element, std::string const& bytes) {
      return ArenaRange{Space::device, element * size_of(base_.dtype),
                        static_cast<std::int64_t>(bytes.size())};
    };
    std::string const given = stored(input, base_.dtype);
    std::string wanted = stored(expected, base_.dtype);
    ArenaRange const from = range(from_element, given);
    ArenaRange const to = range(to_element, wanted);
    if (to_element == apart || from_element == apart) wanted += "????????";
    std::string seen(wanted.size(), '?');
    rig_.device.write(range(to_element, seen), seen.data());
    rig_.device.write(from, given.data());
    rig_.communicator.wait(collective.axis, rig_.communicator.start(collective, from, to));
    rig_.communicator.settle();
    rig_.device.read(range(to_element, seen), seen.data());
    bool const same_bits = seen == wanted;
    CHECK(same_bits);
  }

  Rig const& rig_;
  Axis line_;
  std::vector<int> members_;
  Collective base_;
  int self_ = 0;
  bool exact_ = false;
};

void run_all(Trial const& trial) {
  Counts uneven;
  for (int member = 0; member < trial.size(); ++member) uneven.push_back((2 - member % 3) * 611);
  Counts last_alone(trial.size(), 0);
  last_alone.back() = 5;
  for (bool const in_place : {false, true}) {
    for (std::int64_t const count : {0, 1, 2501}) trial.all_reduce(count, in_place);
    for (Counts const& counts :
         {Counts(trial.size(), 700), uneven, last_alone, Counts(trial.size(), 0)}) {
      trial.reduce_scatter(counts, in_place);
      trial.all_gather(counts, in_place);
    }
  }
  trial.all_to_all();
  trial.pass_along(0);
  trial.pass_along(3001);
}

}  // namespace

DeviceOptions Rig::device_options(std::vector<int> const& degrees) {
  return {.device_bytes =
              operand_bytes + staging_bytes * static_cast<std::int64_t>(degrees.size())};
}

CommunicatorOptions Rig::communicator_options(std::vector<int> const& degrees, int rank) {
  CommunicatorOptions options{.degrees = degrees};
  for (std::int64_t axis = 0; axis < std::ssize(degrees); ++axis) {
    options.staging.push_back({Space::device, operand_bytes + axis * staging_bytes, staging_bytes});
  }
  if (degrees.back() == 4 && rank % 4 != 1) {
    options.subgroups = {{static_cast<int>(degrees.size()) - 1, {0, 2, 3}}};
  }
  options.all_to_alls = options.subgroups;
  for (int axis = 0; axis < std::ssize(degrees); ++axis) options.all_to_alls.push_back({axis, {}});
  return options;
}

void check_collectives(Rig const& rig) {
  int const ranks = std::accumulate(rig.degrees.begin(), rig.degrees.end(), 1, std::multiplies<>());
  int axis = 0;
  for (Axis const& line : axes_through(rig.rank, ranks, rig.degrees)) {
    for (DType const dtype : {DType::f32, DType::bf16, DType::f16, DType::i32, DType::f64}) {
      run_all(Trial(rig, axis, line, {}, dtype));
      if (line.degree < 4) continue;
      Trial const some(rig, axis, line, {0, 2, 3}, dtype);
      if (some.takes_part()) run_all(some);
    }
    ++axis;
  }
}

}  // namespace keel::test
