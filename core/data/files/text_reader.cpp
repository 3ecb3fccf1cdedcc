#include "data/files/text_reader.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "data/unicode.hpp"

namespace keel {
namespace {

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

TextReader::Decoder::Decoder(std::filesystem::path const& path) : name_(path), reader_(path) {
  reader_.append_to(bytes_);
  if (bytes_.starts_with("\xEF\xBB\xBF")) offset_ = 3;
  if (bytes_.starts_with("\xFF\xFE")) encoding_ = Encoding::utf16_little;
  if (bytes_.starts_with("\xFE\xFF")) encoding_ = Encoding::utf16_big;
  if (encoding_ != Encoding::utf8) offset_ = 2;
  bytes_.erase(0, offset_);
}

bool TextReader::Decoder::append_to(std::string& text) {
  constexpr std::size_t longest_character = 4;
  if (bytes_.size() < longest_character) reader_.append_to(bytes_);
  if (bytes_.empty()) return false;
  auto used = bytes_.size();
  if (encoding_ == Encoding::utf8) {
    text += bytes_;
  } else if (used = append_utf16(text, bytes_, encoding_ == Encoding::utf16_big); used == 0) {
    throw InputError({name_},
                     fmt::format("is not valid UTF-16 at byte {}. Save it as UTF-8.", offset_));
  }
  bytes_.erase(0, used);
  offset_ += static_cast<std::int64_t>(used);
  return true;
}

TextReader::TextReader(std::filesystem::path const& path)
    : decoder_(path), crlf_(all_lines_end_in_crlf(path)) {}

// Where line ends are mixed, the returns are content and not an editor's habit.
bool TextReader::all_lines_end_in_crlf(std::filesystem::path const& path) {
  Decoder decoder(path);
  char previous = 0;
  for (std::string block; decoder.append_to(block); block.clear()) {
    for (char const byte : block) {
      if (byte == '\n' && previous != '\r') return false;
      previous = byte;
    }
  }
  return true;
}

bool TextReader::append_to(std::string& text) {
  if (!crlf_) return decoder_.append_to(text);
  std::string block;
  if (!decoder_.append_to(block)) {
    if (held_return_) text += '\r';
    return std::exchange(held_return_, false);
  }
  for (char const byte : block) {
    if (std::exchange(held_return_, byte == '\r') && byte != '\n') text += '\r';
    if (byte != '\r') text += byte;
  }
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
