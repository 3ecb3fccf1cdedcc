#pragma once

#include <functional>

#include "data/tokenizer/tokenizer.hpp"

namespace keel {

class Engine;

struct Sampling {
  double temperature = 1;  // 0 always takes the likeliest token
  std::int64_t top_k = 0;  // 0: all
  double top_p = 1;        // of those, the fewest likeliest whose chances reach this share
};

struct Prompt {
  Tokens ids;
  std::int64_t number = 0;  // among those of all ranks
};

struct Completion {
  Tokens ids;  // with the token that stopped it
  /// Of each id, by the graph's logits as they are: before the temperature, top-k and top-p.
  std::vector<float> logprobs;
  bool finished = false;  // it stopped by itself, not at the limit
};

/// A draw depends on the seed, the step, the prompt's number, the sample and the token's position
/// in the text, and on nothing else.
struct Generation {
  std::vector<Prompt> prompts;
  std::int64_t samples = 1;  // of each
  std::int64_t max_tokens = 1;
  Sampling sampling = {};
  Tokens stop_tokens = {};
  std::int64_t vocabulary = 0;  // if positive, only ids below it are drawn
  std::uint64_t seed = 0;
  std::int64_t step = 0;
  bool tf32 = false;
  /// Sees a completion, with its index in the result, after each token. It may set `finished`.
  std::function<void(std::size_t index, Completion&)> watch = {};
  /// For a single text, if the engine has run nothing else since the last call: the tokens that its
  /// cache holds, which need not run again. The call brings them up to date.
  Tokens* cached = nullptr;
};

/// Collective; a rank may have any number of prompts. Writes with the engine's present weights, and
/// returns each prompt's samples in order. Of a text longer than Decoding::length, the model sees
/// the end.
std::vector<Completion> generate(Engine& engine, Generation const& generation);

}  // namespace keel
