#include "data/files/byte_reader.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <keel/error.hpp>

#include "base/units.hpp"
#include "data/files/unpacker.hpp"

namespace keel {
namespace {

constexpr std::int64_t block_bytes = std::int64_t{128} << 10;
constexpr std::int64_t max_expansion = 500;
constexpr std::int64_t free_expansion_bytes = std::int64_t{64} << 20;

}  // namespace

ByteReader::ByteReader(std::filesystem::path const& path)
    : file_(File::open(path)), size_(file_.size()), unpacker_(unpacker_for(file_)) {}

ByteReader::~ByteReader() = default;

std::string ByteReader::read_block() {
  auto block = file_.read(offset_, std::min(block_bytes, size_ - offset_));
  offset_ += std::ssize(block);
  return block;
}

std::string ByteReader::unpack_block() {
  std::string block(block_bytes, '\0');
  std::span<char> room = block;
  while (!room.empty()) {
    if (packed_.empty()) packed_ = read_block();
    if (unpacker_->complete) {
      if (packed_.empty()) break;
      // Tapes, block devices and xz itself pad with zeros, and no member starts with one.
      packed_.erase(0, packed_.find_first_not_of('\0'));
      if (packed_.empty()) continue;
    }
    std::string_view rest = packed_;
    auto const room_before = room.size();
    auto const* fault = unpacker_->unpack(rest, room);
    bool const starved = packed_.empty() && room.size() == room_before && !unpacker_->complete;
    if (fault == nullptr && starved) fault = "it is cut short";
    if (fault != nullptr) {
      throw InputError({file_.path().string()},
                       fmt::format("cannot be unpacked: {}. Fetch or pack it again.", fault));
    }
    packed_.erase(0, packed_.size() - rest.size());
  }
  block.resize(block.size() - room.size());
  unpacked_ += std::ssize(block);
  check_expansion(file_.path(), size_, unpacked_);
  return block;
}

bool ByteReader::append_to(std::string& bytes) {
  auto const block = unpacker_ ? unpack_block() : read_block();
  bytes += block;
  return !block.empty();
}

void check_expansion(std::filesystem::path const& file, std::int64_t packed,
                     std::int64_t unpacked) {
  if (unpacked <= free_expansion_bytes || unpacked <= max_expansion * packed) return;
  throw InputError({file.string()},
                   fmt::format("unpacks to more than {} and {} times its size, which is the limit. "
                               "If that is right, store it unpacked.",
                               format_bytes(free_expansion_bytes), max_expansion));
}

}  // namespace keel
