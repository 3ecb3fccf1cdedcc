#pragma once

#include <keel/tensor.hpp>
#include <string>
#include <vector>

#include "device/cuda/handles.hpp"

/// For comparing a vendor's kernel with the portable one before trusting it.
namespace keel::cuda {

/// A few numbers on the GPU, outside the arenas.
class TrialTensor {
 public:
  /// They lie in [-1, 1), and depend on the seed alone.
  TrialTensor(DType dtype, std::int64_t count, unsigned seed);

  void* data() const { return memory_.data(); }
  /// Waits for the compute stream.
  std::vector<float> read() const;

 private:
  DType dtype_;
  std::int64_t count_;
  DeviceMemory memory_;
};

/// Whether they differ by no more than rounding to `precision` explains.
bool agree(std::vector<float> const& seen, std::vector<float> const& expected, DType precision);

inline bool agree(TrialTensor const& candidate, TrialTensor const& reference, DType precision) {
  return agree(candidate.read(), reference.read(), precision);
}

/// Says on standard error that the portable kernel runs instead, and why.
void warn_dropped(std::string const& what, std::string const& why);

}  // namespace keel::cuda
