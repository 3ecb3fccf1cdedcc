#pragma once

#include <cstddef>
#include <cstdint>

namespace keel {

/// Zeroed, resident host memory, on huge pages where the system gives them.
class Mapping {
 public:
  /// A guarded mapping has a second address, which works only between open() and close().
  explicit Mapping(std::int64_t bytes, bool guarded = false);
  ~Mapping();
  Mapping(Mapping const&) = delete;
  Mapping& operator=(Mapping const&) = delete;

  std::byte* data() const { return data_; }
  /// The same as data(), unless the mapping is guarded.
  std::byte* guarded_data() const { return guarded_; }
  void open() const;
  void close() const;

  /// The memory stays mapped until the process ends.
  void leak() { bytes_ = 0; }

 private:
  std::size_t bytes_ = 0;
  std::byte* data_ = nullptr;
  std::byte* guarded_ = nullptr;
};

}  // namespace keel
