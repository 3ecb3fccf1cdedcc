#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "base/file.hpp"

namespace keel {

/// One format's library. Files that were concatenated read as one. libarchive would serve all four
/// formats, but it checks no gzip checksum, and refuses zstd's long windows.
class Unpacker {
 public:
  Unpacker() = default;
  virtual ~Unpacker() = default;
  Unpacker(Unpacker const&) = delete;
  Unpacker& operator=(Unpacker const&) = delete;

  /// Takes from the front of `from`, fills the front of `to`, and shortens both. Returns what is
  /// wrong with the bytes, or null.
  virtual char const* unpack(std::string_view& from, std::span<char>& to) = 0;

  bool complete = false;  // the bytes so far end with a whole member
};

/// Null for a file that is not packed. Refuses one that is packed in another way.
std::unique_ptr<Unpacker> unpacker_for(File const& file);

}  // namespace keel
