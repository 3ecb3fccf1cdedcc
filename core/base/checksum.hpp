#pragma once

#define XXH_STATIC_LINKING_ONLY  // so that the state can live on the stack
#include <xxhash.h>

#include <cstdint>
#include <string_view>

#include "base/file.hpp"

namespace keel {

/// The XXH3 checksum of bytes that come in parts.
class Checksum {
 public:
  Checksum() { XXH3_64bits_reset(&state_); }

  void add(void const* data, std::size_t bytes) { XXH3_64bits_update(&state_, data, bytes); }
  std::uint64_t value() const { return XXH3_64bits_digest(&state_); }

 private:
  XXH3_state_t state_{};
};

std::uint64_t checksum(std::string_view bytes);
std::uint64_t file_checksum(File const& file);

}  // namespace keel
