#pragma once

#include "../kernels/harness.hpp"

namespace keel::test {

/// A grouped_linear that a GPU takes in tiles. Its first experts are the busiest, its last ones get
/// nothing, and some tokens name an expert twice.
inline Primitive uneven_experts(Index tokens, bool by_token, bool gated, DType precision) {
  constexpr Index active = 4;
  std::vector<int> experts;
  for (int i = 0; i < tokens * active; ++i) experts.push_back(i * 7 % 29 * (i * 5 % 31) / 29);
  auto choices = ints({1, tokens, active}, experts);
  choices.type.leading = 2;
  Arrays inputs{by_token ? floats({1, tokens, 16}, 2) : floats({1, tokens, active, 16}, 2),
                choices};
  if (gated) inputs.push_back(floats({1, tokens, active}, 2));
  return build({"grouped_linear", "{experts: 32, features: 24}", inputs}, precision).back();
}

}  // namespace keel::test
