#pragma once

#include <cstdint>
#include <keel/launch.hpp>
#include <keel/operands.hpp>

// In a padded step, a token's coordinates in [batch, seq] say where it is. When Keel lays examples
// end to end, deals their tokens to several ranks or samples a few at a time, they no longer do. It
// then gives each node whose op takes places the last operand `places`: int32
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

/// Where the tokens of a kernel's [batch, seq, ...] operand are, with or without places.
class TokenPlaces {
 public:
  TokenPlaces(Launch const& launch, TensorRef const& tokens, std::size_t saved_outputs = 0)
      : places_(places_of(launch, saved_outputs)),
        first_example_(launch.step.first_example + tokens.offset[0]),
        first_index_(tokens.offset[1]),
        seq_(tokens.type.shape[1]),
        whole_seq_(tokens.whole[1]) {}

  /// `token` counts this rank's tokens through all rows.
  constexpr Place operator[](std::int64_t token) const {
    if (places_ != nullptr) return places_[token];
    auto const index = static_cast<std::int32_t>(first_index_ + token % seq_);
    return {static_cast<std::int32_t>(first_example_ + token / seq_), index, index, index,
            static_cast<std::int32_t>(whole_seq_ - 1 - index)};
  }

 private:
  Place const* places_;
  std::int64_t first_example_;
  std::int64_t first_index_;
  std::int64_t seq_;
  std::int64_t whole_seq_;
};

}  // namespace keel
