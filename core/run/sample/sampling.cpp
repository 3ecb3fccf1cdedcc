#include "run/sample/sampling.hpp"

#include <algorithm>
#include <cmath>
#include <keel/random.hpp>
#include <numeric>
#include <stdexcept>

namespace keel {

Token draw_token(std::span<float const> logits, Sampling const& sampling, std::int64_t index) {
  if (!std::all_of(logits.begin(), logits.end(),
                   [](float logit) { return std::isfinite(logit); })) {
    throw std::runtime_error("the model's logits are not finite; its training may have diverged");
  }
  if (sampling.temperature == 0)
    return static_cast<Token>(std::max_element(logits.begin(), logits.end()) - logits.begin());
  auto const all = std::ssize(logits);
  auto const kept = sampling.top_k > 0 ? std::min(sampling.top_k, all) : all;
  Tokens ids(all);
  std::iota(ids.begin(), ids.end(), 0);
  std::partial_sort(ids.begin(), ids.begin() + kept, ids.end(), [&](Token a, Token b) {
    return logits[a] != logits[b] ? logits[a] > logits[b] : a < b;
  });

  std::vector<double> bounds;
  double total = 0;
  for (Token const id : std::span(ids).first(kept)) {
    total += std::exp((logits[id] - logits[ids[0]]) / sampling.temperature);
    bounds.push_back(total);
  }
  total = *std::lower_bound(bounds.begin(), bounds.end(), sampling.top_p * total);
  auto const bits = RandomStream(sampling.seed, 0, name_key("sample")).bits(index);
  auto const point = static_cast<double>(bits >> 11) * 0x1p-53 * total;
  return ids[std::lower_bound(bounds.begin(), bounds.end(), point) - bounds.begin()];
}

}  // namespace keel
