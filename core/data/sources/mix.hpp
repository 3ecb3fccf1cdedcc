#pragma once

#include <cstdint>
#include <vector>

#include "data/files/data_files.hpp"

namespace keel {

/// Whether data.train or data.valid is a list of {path, weight}.
bool is_mix(Value const& named);

/// The files of a path, a glob, a list or a mix. None for anything else.
Paths files_named_by(Value const& named);

/// Whose turn it is in a mix. Any stretch of turns holds each part in its share, give or take a
/// few.
class Turns {
 public:
  explicit Turns(std::vector<double> const& weights);

  struct Turn {
    std::size_t part = 0;
    std::int64_t earlier = 0;  // turns of that part
  };
  Turn at(std::int64_t position) const;
  /// How many of the first `count` turns a part has.
  std::int64_t turns_of(std::size_t part, std::int64_t count) const;

 private:
  /// Of `count` turns among parts [begin, end), those of the first half.
  std::int64_t in_first_half(std::size_t begin, std::size_t end, std::int64_t count) const;

  std::vector<std::int64_t> sums_ = {0};  // of the weights before each part
};

}  // namespace keel
