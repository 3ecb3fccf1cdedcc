#pragma once

#include <cstdint>
#include <keel/launch.hpp>
#include <keel/op.hpp>
#include <keel/operands.hpp>

// In a padded step, a token's coordinates in [batch, seq] say where it is. When Keel lays examples
// end to end, deals their tokens to several ranks or samples a few at a time, they no longer do. It
// then gives each node whose op sets OpDef::takes_places the last operand `places`: int32
// [batch, seq, 5], a Place for each token.
namespace keel {

/// A document is a run of an example's tokens that attend to each other: usually all of them.
struct Place {
  std::int32_t example = -1;  // in the step; -1 for filler, whose other fields are 0
  std::int32_t index = 0;     // in the example's padded row
  std::int32_t position = 0;  // restarts at each document, and is below the padded length
  std::int32_t before = 0;    // tokens of its document
  std::int32_t after = 0;
};

constexpr std::int64_t place_fields = sizeof(Place) / sizeof(std::int32_t);

inline bool has_places(Value const& attrs) { return !attrs["padded_length"].is_null(); }

/// The length of a padded row. It is `seq` for a node without places.
inline std::int64_t padded_length(Value const& attrs, std::int64_t seq) {
  return has_places(attrs) ? attrs["padded_length"].integer() : seq;
}

/// The places of this rank's tokens, or null. A gradient says how many saved outputs follow them.
inline Place const* places_of(Launch const& launch, std::size_t saved_outputs = 0) {
  if (!has_places(launch.attrs)) return nullptr;
  return static_cast<Place const*>(launch.inputs[launch.inputs.size() - 1 - saved_outputs].data);
}

/// Completes an op's splits: the places are split like the first output's tokens.
inline std::vector<Split> with_places(OpSite const& site, std::vector<Split> splits) {
  if (!has_places(site.attrs)) return splits;
  for (auto& split : splits) {
    auto const output = split.outputs[0];
    split.inputs.resize(site.inputs.size());
    split.inputs.back() = output.is_split() && output.dim < 2 ? output : Placement::replicated();
  }
  return splits;
}

/// Completes an op's gradients: the places are the last input that each saves.
inline std::vector<Gradient> with_places(OpSite const& site, std::vector<Gradient> gradients) {
  if (!has_places(site.attrs)) return gradients;
  for (auto& gradient : gradients)
    gradient.saved_inputs.push_back(static_cast<int>(site.inputs.size()) - 1);
  return gradients;
}

}  // namespace keel
