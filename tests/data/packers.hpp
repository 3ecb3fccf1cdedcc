#pragma once

#include <bzlib.h>
#include <lzma.h>
#include <zlib.h>
#include <zstd.h>

#include <string>

#include "../support/temp_dir.hpp"

namespace keel::test {

inline std::string gzipped(std::string const& text) {
  TempDir const dir;
  auto* const file = gzopen((dir / "packed").c_str(), "wb");
  gzwrite(file, text.data(), text.size());
  gzclose(file);
  return read_file(dir / "packed");
}

inline std::string zstd_packed(std::string const& text) {
  std::string packed(ZSTD_compressBound(text.size()), '\0');
  packed.resize(ZSTD_compress(packed.data(), packed.size(), text.data(), text.size(), 1));
  return packed;
}

inline std::string xz_packed(std::string const& text) {
  std::string packed(lzma_stream_buffer_bound(text.size()), '\0');
  std::size_t size = 0;
  auto const status = lzma_easy_buffer_encode(
      0, LZMA_CHECK_CRC64, nullptr, reinterpret_cast<std::uint8_t const*>(text.data()), text.size(),
      reinterpret_cast<std::uint8_t*>(packed.data()), &size, packed.size());
  return packed.substr(0, status == LZMA_OK ? size : 0);
}

inline std::string bzip2_packed(std::string const& text) {
  std::string packed(2 * text.size() + 600, '\0');
  auto size = static_cast<unsigned>(packed.size());
  BZ2_bzBuffToBuffCompress(packed.data(), &size, std::string(text).data(), text.size(), 1, 0, 0);
  return packed.substr(0, size);
}

}  // namespace keel::test
