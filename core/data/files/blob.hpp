#pragma once

#include <cstring>
#include <optional>
#include <string>

#include "base/file.hpp"

namespace keel {

/// Bytes in memory or in a file.
class Blob {
 public:
  Blob() = default;
  explicit Blob(File file) : path_(file.path()), size_(file.size()), file_(std::move(file)) {}

  std::int64_t size() const { return size_; }

  void read(std::int64_t offset, void* to, std::int64_t bytes) const {
    if (path_.empty()) {
      memory_.copy(static_cast<char*>(to), bytes, offset);
    } else if (file_) {
      file_->read(offset, to, bytes);
    } else {
      File::open(path_).read(offset, to, bytes);
    }
  }

  void append(void const* from, std::int64_t bytes) {
    if (file_) {
      file_->write(size_, from, bytes);
    } else if (bytes > 0) {
      memory_.append(static_cast<char const*>(from), bytes);
    }
    size_ += bytes;
  }

  /// Nothing more will be appended.
  void finish() {
    if (file_) file_->sync();
    memory_.shrink_to_fit();
  }

  /// From now on the file is opened for each read: a corpus may have more files than a process may
  /// keep open.
  void close() { file_.reset(); }

 private:
  std::filesystem::path path_;
  std::int64_t size_ = 0;
  std::optional<File> file_;
  std::string memory_;
};

}  // namespace keel
