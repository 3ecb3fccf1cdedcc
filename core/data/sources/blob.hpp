#pragma once

#include <exception>
#include <memory>
#include <string>

#include "base/file.hpp"

namespace keel {

/// Bytes in memory or in a file. However many blobs a process has, together they take a few MiB of
/// memory and a few dozen descriptors.
class Blob {
 public:
  /// From `append`, once the blobs in memory have taken all that they may.
  struct OutOfRoom : std::exception {
    char const* what() const noexcept override { return "the data does not fit in memory"; }
  };
  static std::int64_t room_in_memory();

  /// Empty, and in memory.
  Blob() = default;
  /// The file is opened anew for each read if too many are open. `claim` lives as long as the blob.
  static Blob reading(File file, std::shared_ptr<void const> claim = {});
  static Blob writing(File file);

  std::int64_t size() const { return size_; }
  void read(std::int64_t offset, void* to, std::int64_t bytes) const;

  void append(void const* from, std::int64_t bytes);
  /// Nothing more will be appended.
  void finish();

  /// For a blob that is an array of T.
  template <class T>
  std::int64_t count() const {
    return size_ / static_cast<std::int64_t>(sizeof(T));
  }
  template <class T>
  T at(std::int64_t index) const {
    T item;
    read(index * static_cast<std::int64_t>(sizeof item), &item, sizeof item);
    return item;
  }

 private:
  /// What one blob has of the process's memory and descriptors.
  class Share {
   public:
    Share() = default;
    Share(Share&& other) noexcept;
    Share& operator=(Share&& other) noexcept;
    ~Share();

    bool take_bytes(std::int64_t bytes);
    bool take_descriptor();

   private:
    std::int64_t bytes_ = 0;
    std::int64_t descriptors_ = 0;
  };

  std::int64_t size_ = 0;
  std::string memory_;
  std::string path_;
  std::unique_ptr<File> file_;
  Share share_;
  std::shared_ptr<void const> claim_;
};

}  // namespace keel
