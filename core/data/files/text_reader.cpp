#include "data/files/text_reader.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "data/unicode.hpp"

namespace keel {
namespace {

constexpr std::int64_t block_bytes = std::int64_t{128} << 10;

/// Returns the bytes used: a pair of surrogates may continue in the next block.
std::size_t append_utf16(std::string& text, std::string_view bytes, bool big_endian) {
  auto const unit = [&](std::size_t at) -> char32_t {
    return static_cast<unsigned char>(bytes[at + (big_endian ? 1 : 0)]) |
           static_cast<unsigned char>(bytes[at + (big_endian ? 0 : 1)]) << 8;
  };
  std::size_t at = 0;
  for (; at + 2 <= bytes.size(); at += 2) {
    auto character = unit(at);
    if (character >= 0xD800 && character < 0xE000) {
      if (character >= 0xDC00 || at + 4 > bytes.size() || unit(at + 2) >> 10 != 0xDC00 >> 10) break;
      at += 2;
      character = 0x10000 + ((character & 0x3FF) << 10 | (unit(at) & 0x3FF));
    }
    append_utf8(text, character);
  }
  return at;
}

}  // namespace

TextReader::TextReader(std::filesystem::path const& path)
    : file_(File::open(path)), size_(file_.size()) {
  auto const start = file_.read(0, std::min<std::int64_t>(size_, 3));
  if (start.starts_with("\xEF\xBB\xBF")) offset_ = 3;
  if (start.starts_with("\xFF\xFE")) encoding_ = Encoding::utf16_little;
  if (start.starts_with("\xFE\xFF")) encoding_ = Encoding::utf16_big;
  if (encoding_ != Encoding::utf8) offset_ = 2;
  auto const first = offset_;
  crlf_ = all_lines_end_in_crlf();
  offset_ = first;
}

// Where line ends are mixed, the returns are content and not an editor's habit.
bool TextReader::all_lines_end_in_crlf() {
  char previous = 0;
  for (std::string block; append_decoded(block); block.clear()) {
    for (char const byte : block) {
      if (byte == '\n' && previous != '\r') return false;
      previous = byte;
    }
  }
  return true;
}

bool TextReader::append_decoded(std::string& text) {
  if (offset_ == size_) return false;
  auto const bytes = file_.read(offset_, std::min(block_bytes, size_ - offset_));
  auto used = bytes.size();
  if (encoding_ == Encoding::utf8) {
    text += bytes;
  } else if (used = append_utf16(text, bytes, encoding_ == Encoding::utf16_big); used == 0) {
    throw InputError({file_.path().string()},
                     fmt::format("is not valid UTF-16 at byte {}. Save it as UTF-8.", offset_));
  }
  offset_ += static_cast<std::int64_t>(used);
  return true;
}

bool TextReader::append_to(std::string& text) {
  if (!crlf_) return append_decoded(text);
  std::string block;
  if (!append_decoded(block)) return false;
  for (char const byte : block) {
    if (std::exchange(held_return_, byte == '\r') && byte != '\n') text += '\r';
    if (byte != '\r') text += byte;
  }
  if (offset_ == size_ && held_return_) text += '\r';
  return true;
}

void check_utf8(Passage const& passage) {
  auto const bad = find_invalid_utf8(passage.text);
  if (bad == std::string::npos) return;
  auto const before = std::string_view(passage.text).substr(0, bad);
  int const line = passage.where.line + std::count(before.begin(), before.end(), '\n');
  throw InputError({passage.where.file, line},
                   fmt::format("the byte 0x{:02X} is not valid UTF-8. Save the file as UTF-8.",
                               static_cast<unsigned char>(passage.text[bad])));
}

}  // namespace keel
