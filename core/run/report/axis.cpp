#include "run/report/axis.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "base/units.hpp"

namespace keel::html {
namespace {

constexpr double wanted_ticks = 5;

/// 1, 2 or 5 times a power of ten.
double round_step(double span) {
  double const rough = span / wanted_ticks;
  double const decade = std::pow(10, std::floor(std::log10(rough)));
  for (double const factor : {1, 2, 5}) {
    if (factor * decade >= rough * 0.8) return factor * decade;
  }
  return 10 * decade;
}

void add_ticks(Axis& axis, double step) {
  double const first = std::ceil(axis.low / step - 1e-9);
  for (int i = 0; i < 4 * wanted_ticks && (first + i) * step <= axis.high + step * 1e-9; ++i) {
    // Adding zero turns -0 into 0.
    double const value = (first + i) * step + 0.0;
    bool const fine = step < std::abs(value) * 1e-3;
    axis.ticks.emplace_back(value, fine ? fmt::format("{:.7g}", value) : short_number(value));
  }
}

Axis logarithmic_axis(double low, double high) {
  Axis axis{low / 1.2, high * 1.2, true};
  auto const first = static_cast<int>(std::ceil(std::log10(axis.low)));
  auto const last = static_cast<int>(std::floor(std::log10(axis.high)));
  for (int power = first; power <= last; power += 1 + (last - first) / 7) {
    axis.ticks.emplace_back(std::pow(10, power), short_number(std::pow(10, power)));
  }
  return axis;
}

}  // namespace

double Axis::share(double value) const {
  if (logarithmic) return (std::log(value) - std::log(low)) / (std::log(high) - std::log(low));
  return (value - low) / (high - low);
}

Axis value_axis(double low, double high) {
  if (low > 0 && high > 100 * low) return logarithmic_axis(low, high);
  double const size = std::max(std::abs(low), std::abs(high));
  double const margin =
      high - low > size * 1e-5 ? (high - low) * 0.04 : (size > 0 ? size * 0.1 : 1);
  Axis axis{low >= 0 ? std::max(low - margin, 0.0) : low - margin, high + margin};
  add_ticks(axis, round_step(axis.high - axis.low));
  return axis;
}

Axis count_axis(double low, double high) {
  Axis axis{low, std::max(high, low + 1)};
  add_ticks(axis, std::max(1.0, round_step(axis.high - axis.low)));
  return axis;
}

Axis bytes_axis(double high) {
  Axis axis{0, std::max(high, 8.0) * 1.04};
  double const unit = std::pow(1024, std::floor(std::log2(axis.high) / 10));
  add_ticks(axis, round_step(axis.high / unit) * unit);
  for (auto& [value, label] : axis.ticks) label = format_bytes(std::llround(value));
  return axis;
}

std::string short_number(double value) {
  double const size = std::abs(value);
  if (size >= 1e4 && size < 999'950) return fmt::format("{:.4g}k", value / 1e3);
  if (size >= 999'950 && size < 999'950e3) return fmt::format("{:.4g}M", value / 1e6);
  if (size >= 999'950e3 && size < 999'950e6) return fmt::format("{:.4g}G", value / 1e9);
  return fmt::format("{:.4g}", value);
}

}  // namespace keel::html
