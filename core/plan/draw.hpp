#pragma once

#include <cstdint>

namespace keel {

/// How to choose one token. Of tokens that are equally likely, the lower id counts as the likelier.
struct Draw {
  double point = 0;  // uniform in [0, 1)
  float inverse_temperature = 1;
  std::int32_t vocabulary = 0;  // only ids below this are drawn
  std::int32_t top_k = 0;       // 0: all
  float top_p = 1;
};

struct Drawn {
  std::int32_t token = -1;  // stays so if the logits are not finite
  float logprob = 0;        // by all the logits, with no temperature
};

/// {logits, a Draw for each row} -> {a Drawn for each}, with a float of scratch for each logit.
constexpr char const* draw_kernel = "step.draw";

}  // namespace keel
