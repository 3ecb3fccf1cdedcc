#pragma once

#include "data/collator.hpp"
#include "run/engine/engine.hpp"
#include "run/experiment/experiment.hpp"

namespace keel {

/// A causal model compiled for one length, with its weights, on this rank alone.
class Predictor {
 public:
  Predictor(Experiment const& experiment, std::int64_t length);

  std::int64_t length() const { return length_; }
  /// The logits of the token after `ids`, which fit the length.
  std::vector<float> next(std::span<Token const> ids);

 private:
  Compiler compiler_;
  Engine engine_;
  ModelInputs inputs_;
  Collator collator_;
  std::int64_t length_;
};

}  // namespace keel
