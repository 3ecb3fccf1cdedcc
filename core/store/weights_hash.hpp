#pragma once

#include <cstddef>
#include <cstdint>
#include <keel/format.hpp>
#include <span>
#include <string_view>

namespace keel {

/// What the stored elements of a weight, from its element `first` on, add to the hash of a model's
/// weights. That is a sum modulo 2^64 of one term for each stored word, made from the weight's
/// name, the word's place and its bits, so it does not matter who has which. It will not stop a
/// forger.
std::uint64_t hash_of_run(std::string_view name, Format format, std::int64_t first,
                          std::span<std::byte const> stored);

}  // namespace keel
