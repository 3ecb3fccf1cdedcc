#pragma once

#include <keel/value.hpp>
#include <string>
#include <vector>

namespace keel {

struct Difference {
  std::string key;  // a dotted path
  Value before;
  Value after;
};

/// Where two trees of settings differ. The order of keys does not count.
std::vector<Difference> differences(Value const& before, Value const& after);

/// The first few, each on a new line, as in "train.seed: 0 in the checkpoint, 1 now".
std::string describe(std::vector<Difference> const& found, std::string const& before,
                     std::string const& after);

}  // namespace keel
