#pragma once

#include <keel/tensor.hpp>
#include <span>

namespace keel {

/// Writes the blocks of <keel/codes.hpp>. Values that were decoded from some get their codes again.
void encode(Encoding encoding, std::span<float const> values, void* blocks);

}  // namespace keel
