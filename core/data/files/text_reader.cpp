#include "data/files/text_reader.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/units.hpp"
#include "data/tokenizer/unicode.hpp"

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

bool is_blank(char byte) { return byte == ' ' || byte == '\t' || byte == '\n' || byte == '\r'; }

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

RowReader::RowReader(std::filesystem::path const& path)
    : reader_(path), where_{path.string(), 1, 1} {
  if (!skip_blanks()) return;
  if (buffer_[at_] == '[') {
    layout_ = Layout::array;
    advance(1);
  } else if (buffer_[at_] == '{') {
    auto const length = line_length();
    auto const rest = std::string_view(buffer_).substr(at_ + 1, length - 1);
    if (std::all_of(rest.begin(), rest.end(), is_blank)) layout_ = Layout::objects;
  }
}

/// Whether the file has a byte that far ahead, which is then in the buffer.
bool RowReader::has(std::size_t ahead) {
  while (at_ + ahead >= buffer_.size()) {
    if (ahead > max_passage_bytes) {
      throw InputError(where_, fmt::format("this row is longer than {}. Split it into several.",
                                           format_bytes(max_passage_bytes)));
    }
    buffer_.erase(0, std::exchange(at_, 0));
    if (!reader_.append_to(buffer_)) return false;
  }
  return true;
}

void RowReader::advance(std::size_t bytes) {
  for (char const byte : std::string_view(buffer_).substr(at_, bytes)) {
    // Stays in range on a single line of gigabytes.
    where_.column = byte == '\n' ? 1 : std::min(where_.column + 1, 1 << 30);
    if (byte == '\n' && where_.line < 2'000'000'000) ++where_.line;
  }
  at_ += bytes;
}

bool RowReader::skip_blanks() {
  while (has(0)) {
    if (is_blank(buffer_[at_])) {
      advance(1);
    } else if (has(2) && buffer_.compare(at_, 3, "\xEF\xBB\xBF") == 0) {
      advance(3);  // files that were concatenated keep their marks
    } else {
      return true;
    }
  }
  return false;
}

std::size_t RowReader::line_length() {
  std::size_t length = 0;
  while (has(length)) {
    auto const end = std::find_if(buffer_.begin() + at_ + length, buffer_.end(),
                                  [](char byte) { return byte == '\n' || byte == '\r'; });
    length = end - buffer_.begin() - at_;
    if (end != buffer_.end()) break;
  }
  return length;
}

/// Only finds the end. The parser says what is wrong inside.
std::size_t RowReader::value_length() {
  std::int64_t depth = 0;
  bool quoted = false;
  std::size_t length = 0;
  while (has(length)) {
    char const byte = buffer_[at_ + length++];
    if (quoted) {
      if (byte == '\n') break;
      if (byte == '\\' && has(length)) ++length;
      quoted = byte != '"';
    } else if (byte == '"') {
      quoted = true;
    } else if (byte == '{' || byte == '[') {
      ++depth;
    } else if (byte == '}' || byte == ']') {
      if (--depth < 0 && length > 1) return length - 1;
      if (depth <= 0) break;
    } else if (byte == ',' && depth == 0 && length > 1) {
      return length - 1;
    }
  }
  return length;
}

bool RowReader::enter_array_item() {
  auto const peek = [&] {
    if (!skip_blanks()) throw InputError(where_, "the file ends before its array's closing ']'.");
    return buffer_[at_];
  };
  if (!std::exchange(first_, false) && peek() != ']') {
    if (peek() != ',') throw InputError(where_, "expected ',' or ']' after a row of the array.");
    advance(1);
  }
  if (peek() != ']') return true;
  advance(1);
  if (skip_blanks()) {
    throw InputError(where_,
                     "more follows the array's closing ']'. Write one array of objects, or one "
                     "object on each line.");
  }
  layout_ = Layout::lines;
  return false;
}

std::optional<Passage> RowReader::next() {
  if (!(layout_ == Layout::array ? enter_array_item() : skip_blanks())) return std::nullopt;
  auto const length = layout_ == Layout::lines ? line_length() : value_length();
  Passage row{buffer_.substr(at_, length), where_};
  if (layout_ == Layout::lines && row.where.column == 1) row.where.column = 0;
  advance(length);
  return row;
}

}  // namespace keel
