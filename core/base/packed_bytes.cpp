#include "base/packed_bytes.hpp"

#include <zstd.h>

#include <algorithm>
#include <stdexcept>

#include "base/checksum.hpp"

namespace keel {
namespace {

constexpr std::int64_t packed_block_bytes = std::int64_t{1} << 18;

std::size_t checked_zstd(std::size_t result) {
  if (ZSTD_isError(result) != 0) throw std::runtime_error(ZSTD_getErrorName(result));
  return result;
}

}  // namespace

PackedBytes::PackedBytes(std::string_view bytes)
    : size_(std::ssize(bytes)), checksum_(keel::checksum(bytes)) {
  constexpr int quickest = 1;
  auto blocks = std::make_shared<std::vector<std::string>>();
  std::string room(ZSTD_compressBound(std::min(size_, packed_block_bytes)), '\0');
  for (std::int64_t at = 0; at < size_; at += packed_block_bytes) {
    auto const block = bytes.substr(at, packed_block_bytes);
    blocks->emplace_back(room, 0,
                         checked_zstd(ZSTD_compress(room.data(), room.size(), block.data(),
                                                    block.size(), quickest)));
  }
  blocks_ = std::move(blocks);
}

void PackedBytes::unpack_block(std::size_t index, char* to) const {
  auto const& block = (*blocks_)[index];
  auto const left = size_ - static_cast<std::int64_t>(index) * packed_block_bytes;
  checked_zstd(ZSTD_decompress(to, std::min(left, packed_block_bytes), block.data(), block.size()));
}

std::string PackedBytes::unpacked() const {
  std::string bytes(size_, '\0');
  for (std::size_t i = 0; i < blocks_->size(); ++i) unpack_block(i, &bytes[i * packed_block_bytes]);
  return bytes;
}

void PackedBytes::write_to(std::filesystem::path const& path) const {
  auto file = File::create(path);
  std::string block(std::min(size_, packed_block_bytes), '\0');
  for (std::int64_t at = 0; at < size_; at += packed_block_bytes) {
    unpack_block(at / packed_block_bytes, block.data());
    file.write(at, block.data(), std::min(size_ - at, packed_block_bytes));
  }
  file.sync();
}

PackedFiles pack_files(FileSet const& files) {
  PackedFiles packed;
  for (auto const& [name, contents] : files) packed.emplace(name, contents);
  return packed;
}

}  // namespace keel
