#pragma once

#include <cstdint>

namespace keel {

/// The room that one rank has for writing texts.
struct Decoding {
  std::int64_t slots = 0;          // texts under way at once; 0 for a job that writes none
  std::int64_t length = 0;         // the most tokens of a text that the model sees
  std::int64_t tokens = 0;         // that run together, so a long prompt goes in parts
  std::int64_t cached_tokens = 0;  // of all slots together, and no fewer than `length`
};

/// Room for all these samples at once, or for `most_slots` of them.
Decoding decoding_for(std::int64_t prompts, std::int64_t samples, std::int64_t longest_prompt,
                      std::int64_t max_tokens, std::int64_t most_slots = 64);

}  // namespace keel
