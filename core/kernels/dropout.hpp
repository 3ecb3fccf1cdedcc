#pragma once

#include <keel/launch.hpp>
#include <keel/random.hpp>

namespace keel {

/// A node's dropout mask for this step, which its replays and gradients draw again.
class DropoutMask {
 public:
  DropoutMask(Launch const& launch, float rate)
      : stream_(launch.step.seed, launch.step.step, launch.node_key),
        rate_(rate),
        kept_(rate < 1 ? 1 / (1 - rate) : 0) {}

  /// What multiplies the element with this global index within this example of the step.
  KEEL_INLINE float operator()(std::int64_t example, std::int64_t index) const {
    return stream_.uniform(index, example) >= rate_ ? kept_ : 0.0F;
  }

 private:
  RandomStream stream_;
  float rate_;
  float kept_;
};

/// The `dropout` op in training, which is its own gradient.
void apply_dropout(Launch const& launch);

}  // namespace keel
