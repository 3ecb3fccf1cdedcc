#include "base/checksum.hpp"

#include <algorithm>
#include <vector>

namespace keel {

std::uint64_t checksum(std::string_view bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

std::uint64_t file_checksum(File const& file) {
  constexpr std::int64_t chunk_bytes = std::int64_t{1} << 18;
  Checksum sum;
  std::vector<char> chunk(chunk_bytes);
  auto const size = file.size();
  for (std::int64_t at = 0; at < size; at += chunk_bytes) {
    auto const length = std::min(chunk_bytes, size - at);
    file.read(at, chunk.data(), length);
    sum.add(chunk.data(), length);
  }
  return sum.value();
}

}  // namespace keel
