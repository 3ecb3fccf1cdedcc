#pragma once

#include <fmt/core.h>

#include <keel/optimizer.hpp>
#include <string>

// What the objectives share that put a new head on a pretrained model.
namespace keel::objectives {

/// A new head has all to learn, and at first sends noise into the layers below it.
inline double rate_with_new_head(DefaultRates const& rates, bool adapters) {
  constexpr double times_the_adapters_rate = 4;
  return adapters ? times_the_adapters_rate * rates.adapters : rates.classifier;
}
constexpr double warmup_with_new_head = 0.1;

/// With only the digits that a float has.
inline Value short_number(float number) {
  return std::strtod(fmt::format("{}", number).c_str(), nullptr);
}

}  // namespace keel::objectives
