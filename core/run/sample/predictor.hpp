#pragma once

#include "data/collator.hpp"
#include "run/engine/engine.hpp"
#include "run/experiment/experiment.hpp"

namespace keel {

/// A causal model compiled for one length, with its weights, on this rank alone.
class Predictor {
 public:
  /// A long prompt goes through the model in parts of this many tokens, to bound its memory.
  static constexpr std::int64_t usual_part = 512;

  /// With a `part` of 0, or a model that allows no cache, each call runs the whole length.
  Predictor(Experiment const& experiment, std::int64_t length, std::int64_t part = usual_part);

  std::int64_t length() const { return length_; }
  /// The logits of the token after `ids`, which fit the length. Only what follows the ids that they
  /// share with the last call is computed, unless the model treats the new length otherwise.
  std::vector<float> next(std::span<Token const> ids);

 private:
  Predictor(Experiment const& experiment, Job job, std::int64_t length, std::int64_t part);

  std::vector<Words> padded_rows(std::span<Token const> ids) const;
  /// Runs `count` tokens, from `first` on, of a text that has `length`.
  void run(std::vector<Words> const& rows, std::int64_t first, std::int64_t count,
           std::int64_t length);

  std::int64_t length_;
  std::int64_t part_;  // 0 without a cache
  bool can_go_back_;
  ModelInputs inputs_;
  Collator collator_;
  Compiler compiler_;
  Engine engine_;
  Tokens cached_;
};

}  // namespace keel
