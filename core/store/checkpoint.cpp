#include "store/checkpoint.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "base/checksum.hpp"
#include "spec/json.hpp"
#include "store/elements.hpp"

namespace keel {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t most_open_files = 128;

/// How many of a box's elements come before that element of the whole tensor.
std::int64_t elements_before(Shape const& whole, Box const& box, std::int64_t global) {
  auto whole_stride = elements(whole);
  auto box_stride = elements(box.shape);
  if (global >= whole_stride) return box_stride;
  std::int64_t before = 0;
  for (std::size_t dim = 0; dim < whole.size(); ++dim) {
    whole_stride /= whole[dim];
    box_stride /= box.shape[dim];
    auto const inside = global / whole_stride - box.offset[dim];
    before += std::clamp<std::int64_t>(inside, 0, box.shape[dim]) * box_stride;
    if (inside < 0 || inside >= box.shape[dim]) break;
    global %= whole_stride;
  }
  return before;
}

/// The same for a shard's elements, with all its repetitions.
std::int64_t place_in(StoredShard const& shard, Shape const& whole, std::int64_t global) {
  return std::clamp<std::int64_t>(elements_before(whole, shard.box, global) - shard.begin, 0,
                                  shard.count * shard.repeat);
}

std::int64_t elements_in(std::span<std::byte> bytes, Format format) {
  return std::ssize(bytes) / format.bytes(1) * format.block();
}

/// A file that is missing is damage. One that cannot be opened for any other reason may be sound.
fs::path openable(fs::path const& path) {
  int const descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  int const error = descriptor < 0 ? errno : 0;
  if (descriptor >= 0) close(descriptor);
  if (error == 0 || error == ENOENT || error == ENOTDIR) return path;
  throw Unreadable({path}, fmt::format("cannot be read: {}. The checkpoint is left as it is; make "
                                       "it readable, and try again.",
                                       std::generic_category().message(error)));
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

Checkpoint::Checkpoint(fs::path folder, bool claimed) : folder_(std::move(folder)) {
  auto const path = folder_ / manifest_name;
  if (claimed) claim_ = std::make_unique<Claim>(path, Claim::Kind::to_read);
  if (auto const bytes = File::open(openable(path)).size(); bytes > largest_manifest) {
    throw Unreadable({path}, fmt::format("has {} bytes; the limit for a manifest is {}.", bytes,
                                         largest_manifest));
  }
  auto const text = read_whole_file(path, largest_manifest);
  check_seal(text, path);
  manifest_ = parse_manifest(text, path);
}

void Checkpoint::verify(int share, int shares, Mend mend) const {
  int number = 0;
  for (auto const& [name, expected] : manifest_.files) {
    if (number++ % shares != share) continue;
    auto const path = openable(folder_ / name);
    try {
      auto const file = File::open(path);
      check_file(path, {file.size(), file_checksum(file)}, expected);
    } catch (InputError const&) {
      if (mend == nullptr || !mend(*this, name)) throw;
    }
  }
}

std::string Checkpoint::file(std::string const& name) const {
  if (!has_file(name)) throw InputError({folder_ / manifest_name}, "it does not list " + name);
  auto contents = read_whole_file(openable(folder_ / name), largest_small_file);
  check_file(folder_ / name, {std::ssize(contents), checksum(contents)}, manifest_.files.at(name));
  return contents;
}

Value Checkpoint::record(std::string const& name) const {
  return parse_json(as_utf8(file(name)), folder_ / name);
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

void Checkpoint::read_stored(SavedTensor const& tensor, StoredShard const& shard,
                             std::int64_t first, std::span<std::byte> to) const {
  auto const path = folder_ / shard.file;
  auto const open = std::find_if(open_files_.begin(), open_files_.end(), [&](auto const& reader) {
    return reader.file().path().native() == path.native();
  });
  if (open != open_files_.end()) {
    open_files_.splice(open_files_.begin(), open_files_, open);
  } else {
    if (!has_file(shard.file)) {
      throw InputError({folder_ / manifest_name}, "it does not list " + shard.file);
    }
    if (open_files_.size() == most_open_files) open_files_.pop_back();
    open_files_.emplace_front(path);
  }
  auto const& reader = open_files_.front();
  auto const stored = reader.tensors().find(shard.key);
  auto const format = tensor.format;
  if (stored == reader.tensors().end() || stored->second.bytes != format.bytes(shard.count) ||
      stored->second.dtype != safetensors_dtype(format.word)) {
    throw InputError({path}, fmt::format("it does not hold '{}' as the manifest says", shard.key));
  }
  reader.read_bytes(shard.key, format.bytes(first), to.data(), std::ssize(to));
}

std::int64_t Checkpoint::read_overlap(SavedTensor const& saved, StoredShard const& stored,
                                      std::int64_t first, std::span<std::byte> to) const {
  auto const format = saved.format;
  auto const wanted = elements_in(to, format);
  // What a shard has of a run of the whole tensor is contiguous in the shard.
  auto const begin = place_in(stored, saved.shape, first);
  auto const count = place_in(stored, saved.shape, first + wanted) - begin;
  if (count == wanted) {
    read_stored(saved, stored, begin, to);
    return count;
  }
  Shard const shard{
      .whole = saved.shape, .box = stored.box, .begin = stored.begin, .count = stored.count};
  std::vector<std::byte> scattered;
  for_each_transfer(count, [&](std::int64_t at, std::int64_t some) {
    scattered.resize(format.bytes(some));
    read_stored(saved, stored, begin + at, scattered);
    for_each_run(shard, begin + at, some, [&](auto global, auto local, auto length) {
      std::memcpy(&to[format.bytes(global - first)], &scattered[format.bytes(local)],
                  format.bytes(length));
    });
  });
  return count;
}

void Checkpoint::read_raw(std::string const& name, std::int64_t first,
                          std::span<std::byte> to) const {
  auto const& saved = tensor(name);
  auto const wanted = elements_in(to, saved.format);
  std::int64_t found = 0;
  for (auto const& stored : saved.shards) {
    auto const begin = place_in(stored, saved.shape, first);
    auto const end = place_in(stored, saved.shape, first + wanted);
    for (auto index = begin / stored.count; begin < end && index * stored.count < end; ++index) {
      found += read_overlap(saved, repetition(stored, index), first, to);
    }
  }
  if (saved.format.bytes(found) != std::ssize(to)) {
    throw InputError({folder_ / manifest_name}, "its pieces do not cover " + name + " just once");
  }
}

void Checkpoint::read(std::string const& name, std::int64_t first, std::span<float> to) const {
  read_as_floats(tensor(name).format, first, to,
                 [&](std::int64_t at, auto bytes) { read_raw(name, at, bytes); });
}

}  // namespace keel
