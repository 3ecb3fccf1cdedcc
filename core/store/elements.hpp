#pragma once

#include <algorithm>
#include <keel/format.hpp>
#include <span>
#include <vector>

namespace keel {

/// How many elements go through the host at a time when state is read or written. Few enough to
/// stay in the cache, and to count for nothing beside the memory plan. It is whole blocks.
constexpr std::int64_t transfer_elements = std::int64_t{1} << 18;

/// Calls visit(first, length) for each of the chunks in which so many elements move.
template <class Visit>
void for_each_transfer(std::int64_t count, Visit const& visit) {
  for (std::int64_t first = 0; first < count; first += transfer_elements)
    visit(first, std::min(transfer_elements, count - first));
}

/// Converts stored elements to floats, from number `first` on.
void to_floats(Format format, void const* from, std::span<float> to, std::int64_t first = 0);
/// The reverse, rounding as the kernels do.
void from_floats(Format format, std::span<float const> from, void* to);
/// What is left of values that are stored and read again.
void round_to(Format format, std::span<float> values);

/// Fills `to` with a tensor's elements from `first` on, a chunk at a time. read(element, bytes)
/// fetches them as they are stored.
template <class Read>
void read_as_floats(Format format, std::int64_t first, std::span<float> to, Read const& read) {
  if (format == DType::f32) return read(first, std::as_writable_bytes(to));
  auto const skipped = first % format.block();
  std::vector<std::byte> stored;
  for_each_transfer(std::ssize(to), [&](std::int64_t at, std::int64_t length) {
    stored.resize(format.bytes(skipped + length));
    read(first + at - skipped, std::span(stored));
    to_floats(format, stored.data(), to.subspan(at, length), skipped);
  });
}

/// The reverse: write(element, bytes) gets `from`, which begins on a block, as it is stored.
template <class Write>
void write_floats_as(Format format, std::span<float const> from, Write const& write) {
  if (format == DType::f32) return write(0, std::as_bytes(from));
  std::vector<std::byte> stored;
  for_each_transfer(std::ssize(from), [&](std::int64_t at, std::int64_t length) {
    stored.resize(format.bytes(length));
    from_floats(format, from.subspan(at, length), stored.data());
    write(at, std::span<std::byte const>(stored));
  });
}

}  // namespace keel
