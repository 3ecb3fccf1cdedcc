#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>

namespace keel {

/// Small files by name, with their contents.
using FileSet = std::map<std::string, std::string>;

/// An open file that is read and written at explicit offsets. Nothing is mapped, so a large file
/// never adds to the resident size.
class File {
 public:
  /// Throws an InputError unless `path` is a regular file that can be read.
  static File open(std::filesystem::path const& path);
  /// Creates or empties the file.
  static File create(std::filesystem::path const& path);
  /// Creates the file, or keeps what it holds.
  static File open_or_create(std::filesystem::path const& path);

  File(File&& other) noexcept;
  File& operator=(File&& other) noexcept;
  ~File();

  std::filesystem::path const& path() const { return path_; }
  std::int64_t size() const;

  /// Throws an InputError if the file ends first.
  void read(std::int64_t offset, void* to, std::int64_t bytes) const;
  std::string read(std::int64_t offset, std::int64_t bytes) const;
  /// Throws a std::system_error that names the file, as on a full disk.
  void write(std::int64_t offset, void const* from, std::int64_t bytes);
  void append(std::string_view bytes) { write(size(), bytes.data(), std::ssize(bytes)); }
  void sync();

  /// An exclusive lock, which lasts until the file is closed or the process dies.
  enum class Lock { held, taken_by_another, unsupported };
  Lock try_lock();
  /// Waits while another has it.
  Lock lock();

 private:
  File(int descriptor, std::filesystem::path path);
  int descriptor_ = -1;
  std::filesystem::path path_;
};

/// Refuses a file of more than `limit` bytes.
std::string read_whole_file(std::filesystem::path const& path, std::int64_t limit);
/// Writes and syncs.
void write_whole_file(std::filesystem::path const& path, std::string_view contents);

/// A unique name beside `target`. What is written there is removed unless it is committed.
class Staged {
 public:
  explicit Staged(std::filesystem::path target);
  ~Staged();
  Staged(Staged const&) = delete;
  Staged& operator=(Staged const&) = delete;

  std::filesystem::path const& path() const { return path_; }
  /// Renames it to the target.
  void commit();

 private:
  std::filesystem::path target_;
  std::filesystem::path path_;
};

}  // namespace keel
