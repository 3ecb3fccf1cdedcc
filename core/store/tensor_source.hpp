#pragma once

#include <cstdint>
#include <keel/tensor.hpp>
#include <optional>
#include <span>
#include <string>

namespace keel {

/// Whole tensors by name, wherever and however they are stored.
class TensorSource {
 public:
  virtual ~TensorSource() = default;

  /// Nothing if there is no such tensor.
  virtual std::optional<Shape> shape(std::string const& name) const = 0;

  /// Elements [first, first + to.size()) in row-major order, in a few MiB of memory at most.
  virtual void read(std::string const& name, std::int64_t first, std::span<float> to) const = 0;
};

}  // namespace keel
