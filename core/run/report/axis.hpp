#pragma once

#include <string>
#include <vector>

namespace keel::html {

/// A range of values, and the round ones in it that get a label.
struct Axis {
  double low = 0;
  double high = 1;
  bool logarithmic = false;
  std::vector<std::pair<double, std::string>> ticks = {};

  /// 0 at `low`, 1 at `high`.
  double share(double value) const;
};

/// Covers the range, and is logarithmic if that spans more than two decades.
Axis value_axis(double low, double high);

/// Exactly the range, with whole ticks.
Axis count_axis(double low, double high);

/// From zero, with ticks that are round in KiB, MiB and so on.
Axis bytes_axis(double high);

/// Four significant digits; "2.5k" and the like for large values.
std::string short_number(double value);

}  // namespace keel::html
