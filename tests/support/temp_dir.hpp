#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace keel::test {

/// A new folder, removed with all that is in it when this goes.
class TempDir {
 public:
  TempDir();
  ~TempDir();
  TempDir(TempDir const&) = delete;
  TempDir& operator=(TempDir const&) = delete;

  std::filesystem::path const& path() const { return path_; }
  std::filesystem::path operator/(std::filesystem::path const& name) const { return path_ / name; }

  /// Writes a file, and the folders above it. Returns its path.
  std::filesystem::path write(std::filesystem::path const& name, std::string_view contents) const;

 private:
  std::filesystem::path path_;
};

std::string read_file(std::filesystem::path const& file);

/// The root of the repository, and the folder that holds the `keel` under test.
std::filesystem::path source_dir();
std::filesystem::path build_dir();

}  // namespace keel::test
