#pragma once

#include <span>

#include "data/tokenizer/tokenizer.hpp"

namespace keel {

struct Sampling {
  double temperature = 1;  // 0 always takes the likeliest token
  std::int64_t top_k = 0;  // 0: all
  std::uint64_t seed = 0;
  double top_p = 1;  // of those, the fewest likeliest whose chances reach this share
};

/// The `index`-th token of a text, as a pure function of its arguments.
Token draw_token(std::span<float const> logits, Sampling const& sampling, std::int64_t index);

}  // namespace keel
