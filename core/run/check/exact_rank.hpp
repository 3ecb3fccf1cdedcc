#pragma once

#include <vector>

#include "run/engine/engine.hpp"
#include "run/experiment/experiment.hpp"

namespace keel {

/// One step of a plain 16-bit rank, done again in fp32 from the same rounded weights. How far the
/// two are apart is what rounding alone does to a gradient.
class ExactRank {
 public:
  /// `job` is the plain rank's, in fp32.
  ExactRank(Job job, Experiment const& experiment, Engine const& plain, std::int64_t step);

  /// Both are scaled as the plain rank's are.
  std::vector<float> gradient(int parameter) const;
  std::vector<float> input_gradient(int input, std::int64_t examples) const;

 private:
  std::vector<float> scaled(std::vector<float> values) const;

  Compiler compiler_;
  Engine engine_;
  float loss_scale_;
};

}  // namespace keel
