#include "store/checkpoint.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "base/checksum.hpp"
#include "store/elements.hpp"

namespace keel {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t most_open_shards = 128;
constexpr std::int64_t largest_small_file = std::int64_t{256} << 20;

/// How many of a window's elements come before that element of the whole tensor.
std::int64_t elements_before(Shape const& whole, Window const& window, std::int64_t global) {
  auto whole_stride = elements(whole);
  auto window_stride = elements(window.shape);
  if (global >= whole_stride) return window_stride;
  std::int64_t before = 0;
  for (std::size_t dim = 0; dim < whole.size(); ++dim) {
    whole_stride /= whole[dim];
    window_stride /= window.shape[dim];
    auto const inside = global / whole_stride - window.offset[dim];
    before += std::clamp<std::int64_t>(inside, 0, window.shape[dim]) * window_stride;
    if (inside < 0 || inside >= window.shape[dim]) break;
    global %= whole_stride;
  }
  return before;
}

void check_file(fs::path const& path, SavedFile const& found, SavedFile const& expected) {
  if (found.bytes != expected.bytes) {
    throw InputError({path}, fmt::format("it has {} bytes, not {}", found.bytes, expected.bytes));
  }
  if (found.checksum != expected.checksum) {
    throw InputError({path}, "its checksum does not match its contents");
  }
}

}  // namespace

Checkpoint::Checkpoint(fs::path folder) : folder_(std::move(folder)) {
  auto const path = folder_ / manifest_name;
  auto const text = read_whole_file(path, largest_manifest);
  check_seal(text, path);
  manifest_ = parse_manifest(text, path);
}

void Checkpoint::verify(int share, int shares) const {
  int number = 0;
  for (auto const& [name, expected] : manifest_.files) {
    if (number++ % shares != share) continue;
    auto const file = File::open(folder_ / name);
    check_file(file.path(), {file.size(), file_checksum(file)}, expected);
  }
}

std::string Checkpoint::file(std::string const& name) const {
  if (!has_file(name)) throw InputError({folder_ / manifest_name}, "it does not list " + name);
  auto contents = read_whole_file(folder_ / name, largest_small_file);
  check_file(folder_ / name, {std::ssize(contents), checksum(contents)}, manifest_.files.at(name));
  return contents;
}

std::optional<Shape> Checkpoint::shape(std::string const& name) const {
  auto const found = manifest_.tensors.find(name);
  if (found == manifest_.tensors.end()) return std::nullopt;
  return found->second.shape;
}

SavedTensor const& Checkpoint::tensor(std::string const& name) const {
  auto const found = manifest_.tensors.find(name);
  if (found == manifest_.tensors.end()) throw InputError({folder_}, "it has no tensor " + name);
  return found->second;
}

void Checkpoint::read_stored(SavedTensor const& tensor, StoredPiece const& piece,
                             std::int64_t first, std::span<std::byte> to) const {
  auto const path = folder_ / piece.file;
  auto const open = std::find_if(open_shards_.begin(), open_shards_.end(), [&](auto const& shard) {
    return shard.file().path().native() == path.native();
  });
  if (open != open_shards_.end()) {
    open_shards_.splice(open_shards_.begin(), open_shards_, open);
  } else {
    if (open_shards_.size() == most_open_shards) open_shards_.pop_back();
    open_shards_.emplace_front(path);
  }
  auto const& shard = open_shards_.front();
  auto const stored = shard.tensors().find(piece.key);
  auto const width = size_of(tensor.dtype);
  if (stored == shard.tensors().end() || stored->second.bytes != piece.count * width ||
      stored->second.dtype != safetensors_dtype(tensor.dtype)) {
    throw InputError({path}, fmt::format("it does not hold '{}' as the manifest says", piece.key));
  }
  shard.read_bytes(piece.key, first * width, to.data(), std::ssize(to));
}

void Checkpoint::read_raw(std::string const& name, std::int64_t first,
                          std::span<std::byte> to) const {
  auto const& saved = tensor(name);
  auto const width = size_of(saved.dtype);
  auto const wanted = std::ssize(to) / width;
  std::int64_t found = 0;
  std::vector<std::byte> scattered;
  for (auto const& stored : saved.pieces) {
    // What a piece has of a run of the whole tensor is contiguous in the piece.
    auto const place = [&](std::int64_t global) {
      return std::clamp<std::int64_t>(
          elements_before(saved.shape, stored.window, global) - stored.begin, 0, stored.count);
    };
    auto const begin = place(first);
    auto const count = place(first + wanted) - begin;
    found += count;
    if (count == 0) continue;
    if (count == wanted) {
      read_stored(saved, stored, begin, to);
      continue;
    }
    Piece const piece{.whole = saved.shape,
                      .window = stored.window,
                      .begin = stored.begin,
                      .count = stored.count};
    for (auto at = begin; at < begin + count; at += chunk_elements) {
      auto const some = std::min(chunk_elements, begin + count - at);
      scattered.resize(some * width);
      read_stored(saved, stored, at, scattered);
      for_each_run(
          piece, at, some, [&](std::int64_t global, std::int64_t local, std::int64_t length) {
            std::memcpy(&to[(global - first) * width], &scattered[local * width], length * width);
          });
    }
  }
  if (found != wanted) {
    throw InputError({folder_ / manifest_name}, "its pieces do not cover " + name + " just once");
  }
}

void Checkpoint::read(std::string const& name, std::int64_t first, std::span<float> to) const {
  read_as_floats(tensor(name).dtype, to,
                 [&](std::int64_t at, auto bytes) { read_raw(name, first + at, bytes); });
}

}  // namespace keel
