#include "compare.hpp"

#include <fmt/core.h>

#include <cmath>
#include <keel/half.hpp>
#include <ostream>

namespace keel::test {
namespace {

double squares(std::vector<float> const& values) {
  double sum = 0;
  for (double const value : values) sum += value * value;
  return sum;
}

Verdict comparable(Tensors const& actual, Tensors const& reference) {
  for (auto const& tensor : actual) {
    if (!reference.contains(tensor.first)) return {tensor.first + " is not in the reference"};
  }
  for (auto const& [name, expected] : reference) {
    auto const found = actual.find(name);
    if (found == actual.end()) return {name + " is missing"};
    if (found->second.size() != expected.size()) {
      return {
          fmt::format("{} has {} elements, not {}", name, found->second.size(), expected.size())};
    }
    if (!std::isfinite(squares(expected))) return {name + " is not finite in the reference"};
    if (!std::isfinite(squares(found->second))) return {name + " is not finite"};
  }
  if (norm_of(reference) == 0) return {"the reference is empty or all zero"};
  return {};
}

}  // namespace

double norm_of(Tensors const& tensors) {
  double sum = 0;
  for (auto const& tensor : tensors) sum += squares(tensor.second);
  return std::sqrt(sum);
}

std::ostream& operator<<(std::ostream& stream, Verdict const& verdict) {
  return stream << (verdict ? "no difference" : verdict.difference);
}

Verdict matches(Tensors const& actual, Tensors const& reference, DType precision) {
  if (auto verdict = comparable(actual, reference); !verdict) return verdict;
  double const relative = precision == DType::f32 ? 1e-4 : 5e-2;
  double const floor = 1e-8 * norm_of(reference);
  for (auto const& [name, error] : difference(actual, reference)) {
    double const size = std::sqrt(squares(reference.at(name)));
    double const distance = std::sqrt(squares(error));
    if (distance > relative * size + floor) {
      return {fmt::format("{} differs by {:.3g}, and its norm is {:.3g}", name, distance, size)};
    }
  }
  return {};
}

Verdict bit_equal(Tensors const& actual, Tensors const& reference) {
  if (auto verdict = comparable(actual, reference); !verdict) return verdict;
  for (auto const& [name, expected] : reference) {
    auto const& values = actual.at(name);
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (bits_of(values[i]) == bits_of(expected[i])) continue;
      return {fmt::format("{}[{}] is {}, not {}", name, i, values[i], expected[i])};
    }
  }
  return {};
}

Tensors difference(Tensors const& a, Tensors const& b) {
  auto result = a;
  for (auto& [name, values] : result) {
    auto const& other = b.at(name);
    for (std::size_t i = 0; i < values.size(); ++i) values[i] -= other.at(i);
  }
  return result;
}

}  // namespace keel::test
