#pragma once

#include <algorithm>
#include <keel/tensor.hpp>
#include <span>
#include <vector>

namespace keel {

/// How many elements go through the host at a time when state is read or written. Few enough to
/// stay in the cache, and to count for nothing beside the memory plan.
constexpr std::int64_t transfer_elements = std::int64_t{1} << 18;

/// Converts elements of any dtype to floats.
void to_floats(DType dtype, void const* from, std::span<float> to);
/// The reverse, rounding as the kernels do.
void from_floats(DType dtype, std::span<float const> from, void* to);

/// Fills `to` from elements of `dtype`, a chunk at a time. read(first, bytes) fetches them as they
/// are stored, counting from the first one wanted.
template <class Read>
void read_as_floats(DType dtype, std::span<float> to, Read const& read) {
  if (dtype == DType::f32) return read(0, std::as_writable_bytes(to));
  std::vector<std::byte> stored;
  for (std::int64_t first = 0; first < std::ssize(to); first += transfer_elements) {
    auto const part = to.subspan(first, std::min(transfer_elements, std::ssize(to) - first));
    stored.resize(part.size() * size_of(dtype));
    read(first, std::span(stored));
    to_floats(dtype, stored.data(), part);
  }
}

/// The reverse: write(first, bytes) gets `from` as `dtype` stores it.
template <class Write>
void write_floats_as(DType dtype, std::span<float const> from, Write const& write) {
  if (dtype == DType::f32) return write(0, std::as_bytes(from));
  std::vector<std::byte> stored;
  for (std::int64_t first = 0; first < std::ssize(from); first += transfer_elements) {
    auto const part = from.subspan(first, std::min(transfer_elements, std::ssize(from) - first));
    stored.resize(part.size() * size_of(dtype));
    from_floats(dtype, part, stored.data());
    write(first, std::span<std::byte const>(stored));
  }
}

}  // namespace keel
