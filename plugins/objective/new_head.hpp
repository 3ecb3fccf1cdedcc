#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <keel/examples.hpp>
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

/// A row's "text", with its "text_pair" if it has one.
inline Document text_in(ExampleBuilder& examples) {
  auto const& row = examples.row();
  auto const& text = row.text("text");
  return examples.text(text, row.is_filled("text_pair") ? &row.text("text_pair") : nullptr);
}

inline void require_finite(std::span<float const> scores) {
  if (std::ranges::all_of(scores, [](float score) { return std::isfinite(score); })) return;
  throw std::runtime_error("the model's scores are not finite");
}

/// From the means of the hits, the predicted and the true.
inline double f1(std::vector<double> const& means) {
  return means[0] > 0 ? 2 * means[0] / (means[1] + means[2]) : 0;
}

/// With only the digits that a float has.
inline Value short_number(float number) {
  std::array<char, 32> digits{};  // fmt would do, but nvcc cannot compile its calls
  std::to_chars(digits.data(), &digits.back(), number);
  return std::strtod(digits.data(), nullptr);
}

}  // namespace keel::objectives
