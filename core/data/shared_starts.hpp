#pragma once

#include "data/dataset.hpp"

namespace keel {

/// How many tokens of the example at a position are a start that one of its documents has in common
/// with the document before it. `ids` is the input of tokens.
std::int64_t shared_tokens(Dataset const& data, std::int64_t position, int ids);

/// Whether that is so much of the first examples that computing it once is worth the copies.
bool gains_by_sharing(Dataset const& data, int ids);

}  // namespace keel
