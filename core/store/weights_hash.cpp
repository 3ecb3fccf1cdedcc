#include "store/weights_hash.hpp"

#include <cstring>

#include "base/checksum.hpp"

namespace keel {
namespace {

template <class Word>
std::uint64_t hash_of_words(std::uint64_t key, std::int64_t first,
                            std::span<std::byte const> stored) {
  constexpr std::uint64_t place_step = 0x9e3779b97f4a7c15;
  constexpr std::uint64_t high_bits = 0xd6e8feb86659fd93;
  std::uint64_t place = key + static_cast<std::uint64_t>(first) * place_step;
  std::uint64_t sum = 0;
  for (std::size_t at = 0; at < stored.size(); at += sizeof(Word), place += place_step) {
    Word word = 0;
    std::memcpy(&word, &stored[at], sizeof word);
    auto const product = static_cast<__uint128_t>(place) * (high_bits ^ word);
    sum += static_cast<std::uint64_t>(product) ^ static_cast<std::uint64_t>(product >> 64U);
  }
  return sum;
}

}  // namespace

std::uint64_t hash_of_run(std::string_view name, Format format, std::int64_t first,
                          std::span<std::byte const> stored) {
  auto const hash =
      size_of(format.word) == 2 ? hash_of_words<std::uint16_t> : hash_of_words<std::uint32_t>;
  return hash(checksum(name), format.words(first), stored);
}

}  // namespace keel
