#pragma once

#include <keel/tensor.hpp>
#include <map>
#include <ostream>
#include <string>
#include <vector>

namespace keel::test {

/// Whole tensors by name.
using Tensors = std::map<std::string, std::vector<float>>;

/// The verdict of a comparison. `CHECK(matches(a, b))` prints the first difference.
struct Verdict {
  std::string difference;  // empty if there is none
  explicit operator bool() const { return difference.empty(); }
};
std::ostream& operator<<(std::ostream& stream, Verdict const& verdict);

/// For each tensor, ‖difference‖ ≤ 1e-4 ‖reference‖ + 1e-8 ‖all of reference‖, with 5e-2 for 1e-4
/// in 16 bits. Like `bit_equal`, it fails on other names or sizes, on values that are not finite,
/// and on a reference that is empty or all zero.
Verdict matches(Tensors const& actual, Tensors const& reference, DType precision = DType::f32);
Verdict bit_equal(Tensors const& actual, Tensors const& reference);

/// a - b, to compare updates instead of weights.
Tensors difference(Tensors const& a, Tensors const& b);

/// Of all their elements together.
double norm_of(Tensors const& tensors);

}  // namespace keel::test
