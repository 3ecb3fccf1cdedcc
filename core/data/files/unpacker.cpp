#include "data/files/unpacker.hpp"

#include <bzlib.h>
#include <fmt/core.h>
#include <lzma.h>
#define ZLIB_CONST
#include <zlib.h>
#include <zstd.h>

#include <algorithm>
#include <keel/error.hpp>
#include <new>

namespace keel {
namespace {

using namespace std::string_view_literals;

// The longest that `zstd --long` writes. Only as much of it is touched as the file has text.
constexpr int max_window_log = 31;

/// zlib, liblzma and libbz2 give their streams the same members.
template <class Stream, class Call>
auto advance(Stream& stream, std::string_view& from, std::span<char>& to, Call const& call) {
  stream.next_in = reinterpret_cast<decltype(stream.next_in)>(const_cast<char*>(from.data()));
  stream.avail_in = from.size();
  stream.next_out = reinterpret_cast<decltype(stream.next_out)>(to.data());
  stream.avail_out = to.size();
  auto const status = call();
  from.remove_prefix(from.size() - stream.avail_in);
  to = to.last(stream.avail_out);
  return status;
}

class Gzip : public Unpacker {
 public:
  Gzip() {
    constexpr int with_gzip_header = 16;
    if (inflateInit2(&stream_, MAX_WBITS + with_gzip_header) != Z_OK) throw std::bad_alloc();
  }
  ~Gzip() override { inflateEnd(&stream_); }

  char const* unpack(std::string_view& from, std::span<char>& to) override {
    if (complete) inflateReset(&stream_);
    int const status = advance(stream_, from, to, [&] { return inflate(&stream_, Z_NO_FLUSH); });
    complete = status == Z_STREAM_END;
    if (complete || status == Z_OK || status == Z_BUF_ERROR) return nullptr;
    return stream_.msg != nullptr ? stream_.msg : zError(status);
  }

 private:
  z_stream stream_{};
};

class Zstd : public Unpacker {
 public:
  Zstd() {
    if (!stream_) throw std::bad_alloc();
    ZSTD_DCtx_setParameter(stream_.get(), ZSTD_d_windowLogMax, max_window_log);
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

class Xz : public Unpacker {
 public:
  Xz() { start(); }
  ~Xz() override { lzma_end(&stream_); }

  char const* unpack(std::string_view& from, std::span<char>& to) override {
    if (complete) start();
    auto const status = advance(stream_, from, to, [&] { return lzma_code(&stream_, LZMA_RUN); });
    complete = status == LZMA_STREAM_END;
    if (complete || status == LZMA_OK || status == LZMA_BUF_ERROR) return nullptr;
    if (status == LZMA_MEM_ERROR) throw std::bad_alloc();
    return status == LZMA_MEMLIMIT_ERROR ? "its window is over 2 GiB" : "it is damaged";
  }

 private:
  void start() {
    if (lzma_stream_decoder(&stream_, std::uint64_t{1} << max_window_log, 0) != LZMA_OK)
      throw std::bad_alloc();
  }

  lzma_stream stream_{};
};

class Bzip2 : public Unpacker {
 public:
  Bzip2() { start(); }
  ~Bzip2() override { BZ2_bzDecompressEnd(&stream_); }

  char const* unpack(std::string_view& from, std::span<char>& to) override {
    if (complete) {
      BZ2_bzDecompressEnd(&stream_);
      start();
    }
    int const status = advance(stream_, from, to, [&] { return BZ2_bzDecompress(&stream_); });
    complete = status == BZ_STREAM_END;
    if (status == BZ_MEM_ERROR) throw std::bad_alloc();
    return complete || status == BZ_OK ? nullptr : "it is damaged";
  }

 private:
  void start() {
    if (BZ2_bzDecompressInit(&stream_, 0, 0) != BZ_OK) throw std::bad_alloc();
  }

  bz_stream stream_{};
};

bool starts_as_zstd(std::string_view start) {
  bool const is_skippable_frame =
      start.size() >= 4 && (start[0] & 0xF0) == 0x50 && start.substr(1, 3) == "\x2A\x4D\x18";
  return is_skippable_frame || start.starts_with("\x28\xB5\x2F\xFD");
}

/// Its first bytes are letters, so those of its first block or of its end have to follow.
bool starts_as_bzip2(std::string_view start) {
  return start.size() == 10 && start.starts_with("BZh") &&
         (start.ends_with("1AY&SY") || start.ends_with("\x17\x72\x45\x38\x50\x90"));
}

}  // namespace

std::unique_ptr<Unpacker> unpacker_for(File const& file) {
  auto const start = file.read(0, std::min<std::int64_t>(file.size(), 10));
  if (start.starts_with("\x1F\x8B\x08")) return std::make_unique<Gzip>();
  if (starts_as_zstd(start)) return std::make_unique<Zstd>();
  if (start.starts_with("\xFD\x37zXZ")) return std::make_unique<Xz>();
  if (starts_as_bzip2(start)) return std::make_unique<Bzip2>();
  std::pair<char const*, bool> const others[] = {
      {"LZ4", start.starts_with("\x04\x22\x4D\x18")}, {"LZMA", start.starts_with("\x5D\0\0"sv)},
      {"lzip", start.starts_with("LZIP\x01")},        {"7-Zip", start.starts_with("7z\xBC\xAF")},
      {"RAR", start.starts_with("Rar!\x1A")},         {"compress", start.starts_with("\x1F\x9D")},
      {"Brotli", file.path().extension() == ".br"}};
  for (auto const& [packer, is_used] : others) {
    if (!is_used) continue;
    throw InputError({file.path().string()},
                     fmt::format("is packed with {}. Unpack it, or pack it with gzip, zstd, xz or "
                                 "bzip2.",
                                 packer));
  }
  return nullptr;
}

}  // namespace keel
