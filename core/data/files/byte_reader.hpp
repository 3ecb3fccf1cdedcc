#pragma once

#include <memory>
#include <string>

#include "base/file.hpp"

namespace keel {

class Unpacker;

/// Reads a file block by block, and unpacks it if it starts as gzip, zstd, xz or bzip2 does.
class ByteReader {
 public:
  explicit ByteReader(std::filesystem::path const& path);
  ~ByteReader();
  ByteReader(ByteReader const&) = delete;
  ByteReader& operator=(ByteReader const&) = delete;

  /// Appends the next block, which is short only at the end. Returns false after it.
  bool append_to(std::string& bytes);

 private:
  std::string read_block();
  std::string unpack_block();

  File file_;
  std::int64_t size_;
  std::int64_t offset_ = 0;
  std::unique_ptr<Unpacker> unpacker_;
  std::string packed_;  // read, but not yet unpacked
  std::int64_t unpacked_ = 0;
};

/// Refuses a file that unpacks to far more than real data does, before it fills the cache's disk.
void check_expansion(std::filesystem::path const& file, std::int64_t packed, std::int64_t unpacked);

}  // namespace keel
