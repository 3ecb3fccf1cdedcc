#pragma once

#include <string>
#include <string_view>

#include "base/file.hpp"

namespace keel {

/// A file that only grows. What could not be written, as on a full disk, goes with the next write.
class LogFile {
 public:
  explicit LogFile(std::filesystem::path const& path)
      : file_(File::open_or_create(path)), size_(file_.size()) {}

  void add(std::string_view bytes) { unwritten_ += bytes; }

  void flush() {
    file_.write(size_, unwritten_.data(), std::ssize(unwritten_));
    size_ += std::ssize(unwritten_);
    unwritten_.clear();
  }

  /// Another thread may call this one.
  void sync() { file_.sync(); }

 private:
  File file_;
  std::int64_t size_;
  std::string unwritten_;
};

/// For NAME.ENDING, the first NAME.N.ENDING that is free.
inline std::filesystem::path name_for_earlier(std::filesystem::path const& file) {
  for (int number = 1;; ++number) {
    auto path = file;
    path.replace_extension(std::to_string(number) + file.extension().string());
    if (!std::filesystem::exists(path)) return path;
  }
}

}  // namespace keel
