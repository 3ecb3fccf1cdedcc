#pragma once

#include "store/tensor_source.hpp"

namespace keel {

/// Weights that each take one of their two neighbours in a 16-bit type, with the chances that keep
/// their mean. A fine-tune moves most weights by less than half such a step, so the nearest
/// neighbour would be the base's weight again. The draws are fixed by a weight's name and index.
class UnbiasedRounding : public TensorSource {
 public:
  UnbiasedRounding(TensorSource const& weights, DType dtype) : weights_(weights), dtype_(dtype) {}

  std::optional<Shape> shape(std::string const& name) const override {
    return weights_.shape(name);
  }
  void read(std::string const& name, std::int64_t first, std::span<float> to) const override;

 private:
  TensorSource const& weights_;
  DType dtype_;
};

}  // namespace keel
