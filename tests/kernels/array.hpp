#pragma once

#include <cstdint>
#include <keel/launch.hpp>
#include <string>
#include <vector>

#include "spec/catalog.hpp"

namespace keel::test {

using Index = std::int64_t;

/// A tensor, or a window of one, in fp64 on the host. Its values are exact in its dtype.
struct Array {
  TensorType type;
  std::vector<double> values;
  Shape offset;
  Shape whole;

  explicit Array(TensorType const& of = {}, double fill = 0);
  Index size() const { return static_cast<Index>(values.size()); }
  Index dim(int axis) const;  // -1 is the last
};

using Arrays = std::vector<Array>;

double rounded(double value, DType dtype);
Array random_array(TensorType const& type, std::uint64_t seed, double deviation = 1);

Shape coordinates(Index index, Shape const& shape);
/// Coordinates line up from the last, and a dimension of size 1 takes any.
Index flat_index(Shape const& at, Shape const& shape);

double norm(Array const& array);
/// ‖a - b‖; equal infinities count as equal, and NaN as infinitely far.
double distance(Array const& a, Array const& b);
bool same_bits(Array const& a, Array const& b);

/// The built-in ops and their kernels.
Catalog const& builtins();

constexpr std::uint64_t test_node_key = 0x1234;
constexpr StepInfo test_step = {.seed = 7, .step = 3, .first_example = 5, .examples = 1000};

/// One launch, through the device's memory.
struct KernelCall {
  Kernel kernel;
  Value attrs;
  Arrays inputs;
  Arrays outputs;  // their values matter only if `accumulate` is set
  Index scratch_bytes = 0;
  bool accumulate = false;
  std::vector<InPlace> in_place = {};
  Index shift = 0;  // moves every operand by this many elements
  StepInfo step = test_step;
};

/// Returns the outputs, and checks that the kernel wrote nowhere else but in its scratch.
Arrays run(KernelCall const& call);

}  // namespace keel::test
