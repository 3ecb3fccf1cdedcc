#pragma once

#include <cstdint>
#include <keel/value.hpp>
#include <string>
#include <vector>

namespace keel::test {

/// One parameter under one of the shipped optimizers, in fp64 and straight from the formulas.
struct ReferenceOptimizer {
  std::string name;
  Value options;  // as the user would write them: the defaults here are independent of the plugins'
  std::vector<double> weight;
  double weight_decay = 0;
  std::int64_t rows = 1;  // for muon

  std::vector<double> first = {};
  std::vector<double> second = {};
  int updates = 0;

  void step(std::vector<double> const& gradient, double lr);
};

}  // namespace keel::test
