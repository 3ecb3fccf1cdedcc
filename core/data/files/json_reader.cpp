#include "data/files/json_reader.hpp"

#include <algorithm>
#include <utility>

namespace keel {
namespace {

bool is_json_space(char byte) {
  return byte == ' ' || byte == '\t' || byte == '\n' || byte == '\r';
}

}  // namespace

JsonReader::JsonReader(std::filesystem::path const& path)
    : reader_(path), where_{path.string(), 1, 1} {
  if (!skip_blanks()) return;
  if (buffer_[at_] == '[') {
    layout_ = Layout::array;
    advance(1);
  } else if (buffer_[at_] == '{') {
    auto const length = line_length();
    auto const rest = std::string_view(buffer_).substr(at_ + 1, length - 1);
    if (std::all_of(rest.begin(), rest.end(), is_json_space)) layout_ = Layout::objects;
  }
}

/// Whether the file has a byte that far ahead, which is then in the buffer.
bool JsonReader::has(std::size_t ahead) {
  while (at_ + ahead >= buffer_.size()) {
    check_row_size(ahead, where_);
    buffer_.erase(0, std::exchange(at_, 0));
    if (!reader_.append_to(buffer_)) return false;
  }
  return true;
}

void JsonReader::advance(std::size_t bytes) {
  for (char const byte : std::string_view(buffer_).substr(at_, bytes)) {
    // Stays in range on a single line of gigabytes.
    where_.column = byte == '\n' ? 1 : std::min(where_.column + 1, 1 << 30);
    if (byte == '\n' && where_.line < 2'000'000'000) ++where_.line;
  }
  at_ += bytes;
}

bool JsonReader::skip_blanks() {
  while (has(0)) {
    if (is_json_space(buffer_[at_])) {
      advance(1);
    } else if (has(2) && buffer_.compare(at_, 3, "\xEF\xBB\xBF") == 0) {
      advance(3);  // files that were concatenated keep their marks
    } else {
      return true;
    }
  }
  return false;
}

std::size_t JsonReader::line_length() {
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
std::size_t JsonReader::value_length() {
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

bool JsonReader::enter_array_item() {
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

std::optional<RawRow> JsonReader::next() {
  if (!(layout_ == Layout::array ? enter_array_item() : skip_blanks())) return std::nullopt;
  auto const length = layout_ == Layout::lines ? line_length() : value_length();
  check_row_size(length, where_);
  RawRow row{.json = buffer_.substr(at_, length), .where = where_, .bytes = length};
  if (layout_ == Layout::lines && row.where.column == 1) row.where.column = 0;
  advance(length);
  return row;
}

}  // namespace keel
