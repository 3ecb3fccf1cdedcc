#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

namespace keel {

/// What tells, without reading it, that a file has been written to or replaced.
struct FileStamp {
  std::uintmax_t bytes = 0;
  std::filesystem::file_time_type modified;

  bool operator==(FileStamp const&) const = default;
};

/// Nothing if there is no such file.
inline std::optional<FileStamp> stamp_of(std::filesystem::path const& file) {
  std::error_code no_size;
  std::error_code no_time;
  FileStamp const stamp{file_size(file, no_size), last_write_time(file, no_time)};
  return no_size || no_time ? std::nullopt : std::optional(stamp);
}

}  // namespace keel
