#pragma once

#include <functional>

#include "data/dataset.hpp"

namespace keel {

/// What data asks of data.seq_len. Each length is 0 if there is no such data.
struct NeededLength {
  std::int64_t row = 0;  // the longest that is one example, which a shorter length would cut
  std::function<Position()> where_row_is = {};
  /// The longest {"text"} row with examples of its own, of which a shorter length makes several.
  std::int64_t document = 0;
  /// The longest window that every stream of data.train can fill.
  std::int64_t window = 0;
};

/// Reads all data. What that leaves in the cache serves open_datasets too. `inputs` are the model's
/// at any length.
NeededLength needed_length(DataSpec const& data, Tokenizer const& tokenizer,
                           ModelInputs const& inputs, std::uint64_t seed,
                           DataOptions const& options);

}  // namespace keel
