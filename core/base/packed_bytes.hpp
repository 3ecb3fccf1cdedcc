#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.hpp"

namespace keel {

/// A file's contents, compressed, for one that a run holds only to write it into its checkpoints.
/// Copies are cheap.
class PackedBytes {
 public:
  explicit PackedBytes(std::string_view bytes = {});

  std::int64_t size() const { return size_; }
  std::uint64_t checksum() const { return checksum_; }

  std::string unpacked() const;
  /// Writes and syncs, and never holds more than a block.
  void write_to(std::filesystem::path const& path) const;

 private:
  void unpack_block(std::size_t index, char* to) const;

  std::int64_t size_;
  std::uint64_t checksum_;
  std::shared_ptr<std::vector<std::string> const> blocks_;
};

using PackedFiles = std::map<std::string, PackedBytes>;

PackedFiles pack_files(FileSet const& files);

}  // namespace keel
