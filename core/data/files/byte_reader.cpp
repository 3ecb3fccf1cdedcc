#include "data/files/byte_reader.hpp"

#include <fmt/core.h>
#define ZLIB_CONST
#include <zlib.h>
#include <zstd.h>

#include <algorithm>
#include <keel/error.hpp>
#include <new>
#include <span>

#include "base/units.hpp"

namespace keel {

/// Files that were concatenated read as one.
class ByteReader::Unpacker {
 public:
  virtual ~Unpacker() = default;
  /// Takes from the front of `from`, fills the front of `to`, and shortens both. Returns what is
  /// wrong with the bytes, or null.
  virtual char const* unpack(std::string_view& from, std::span<char>& to) = 0;

  bool complete = false;  // the bytes so far end with a whole member
};

namespace {

constexpr std::int64_t block_bytes = std::int64_t{128} << 10;
constexpr std::int64_t max_expansion = 500;
constexpr std::int64_t free_expansion_bytes = std::int64_t{64} << 20;

class Gzip : public ByteReader::Unpacker {
 public:
  Gzip() {
    constexpr int with_gzip_header = 16;
    if (inflateInit2(&stream_, MAX_WBITS + with_gzip_header) != Z_OK) throw std::bad_alloc();
  }
  ~Gzip() override { inflateEnd(&stream_); }
  Gzip(Gzip const&) = delete;
  Gzip& operator=(Gzip const&) = delete;

  char const* unpack(std::string_view& from, std::span<char>& to) override {
    if (complete) inflateReset(&stream_);
    stream_.next_in = reinterpret_cast<Bytef const*>(from.data());
    stream_.avail_in = from.size();
    stream_.next_out = reinterpret_cast<Bytef*>(to.data());
    stream_.avail_out = to.size();
    int const status = inflate(&stream_, Z_NO_FLUSH);
    from.remove_prefix(from.size() - stream_.avail_in);
    to = to.last(stream_.avail_out);
    complete = status == Z_STREAM_END;
    if (complete || status == Z_OK || status == Z_BUF_ERROR) return nullptr;
    return stream_.msg != nullptr ? stream_.msg : zError(status);
  }

 private:
  z_stream stream_{};
};

class Zstd : public ByteReader::Unpacker {
 public:
  Zstd() {
    if (!stream_) throw std::bad_alloc();
  }

  char const* unpack(std::string_view& from, std::span<char>& to) override {
    ZSTD_inBuffer in{from.data(), from.size(), 0};
    ZSTD_outBuffer out{to.data(), to.size(), 0};
    auto const status = ZSTD_decompressStream(stream_.get(), &out, &in);
    from.remove_prefix(in.pos);
    to = to.subspan(out.pos);
    complete = status == 0;
    return ZSTD_isError(status) != 0 ? ZSTD_getErrorName(status) : nullptr;
  }

 private:
  std::unique_ptr<ZSTD_DStream, decltype(&ZSTD_freeDStream)> stream_{ZSTD_createDStream(),
                                                                     ZSTD_freeDStream};
};

}  // namespace

ByteReader::ByteReader(std::filesystem::path const& path)
    : file_(File::open(path)), size_(file_.size()) {
  auto const start = file_.read(0, std::min<std::int64_t>(size_, 4));
  if (start.starts_with("\x1F\x8B\x08")) unpacker_ = std::make_unique<Gzip>();
  // The second is a frame to skip, with which pzstd starts.
  if (start == "\x28\xB5\x2F\xFD" || start == "\x50\x2A\x4D\x18")
    unpacker_ = std::make_unique<Zstd>();
}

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
    if (packed_.empty() && unpacker_->complete) break;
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
  check_expansion(file_.path(), offset_, unpacked_);
  return block;
}

bool ByteReader::append_to(std::string& bytes) {
  auto const block = unpacker_ ? unpack_block() : read_block();
  bytes += block;
  return !block.empty();
}

void check_expansion(std::filesystem::path const& file, std::int64_t packed,
                     std::int64_t unpacked) {
  if (unpacked <= free_expansion_bytes || unpacked / max_expansion <= packed) return;
  throw InputError({file.string()},
                   fmt::format("unpacks to more than {} and {} times its size, which is the limit. "
                               "If that is right, store it unpacked.",
                               format_bytes(free_expansion_bytes), max_expansion));
}

}  // namespace keel
