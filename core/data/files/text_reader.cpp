#include "data/files/text_reader.hpp"

#include <fmt/core.h>
#include <iconv.h>

#include <algorithm>
#include <utility>

#include "data/unicode.hpp"

namespace keel {

TextReader::Decoder::Decoder(std::filesystem::path const& path) : name_(path), reader_(path) {
  reader_.append_to(bytes_);
  if (bytes_.starts_with("\xEF\xBB\xBF")) bytes_.erase(0, 3);
  if (!bytes_.starts_with("\xFF\xFE") && !bytes_.starts_with("\xFE\xFF")) return;
  auto* const converter = iconv_open("UTF-8", "UTF-16");
  if (reinterpret_cast<std::intptr_t>(converter) == -1) {
    throw InputError({name_}, "is UTF-16, which this system's iconv lacks. Save it as UTF-8.");
  }
  utf16_.reset(converter, iconv_close);
}

bool TextReader::Decoder::append_to(std::string& text) {
  constexpr std::size_t longest_character = 4;
  if (bytes_.size() < longest_character) reader_.append_to(bytes_);
  if (bytes_.empty()) return false;
  if (!utf16_) {
    text += std::exchange(bytes_, {});
    return true;
  }
  std::string decoded(2 * bytes_.size(), '\0');
  auto* from = bytes_.data();
  auto* to = decoded.data();
  auto unread = bytes_.size();
  auto room = decoded.size();
  // It stops before a fault, and before a pair of surrogates that goes on in the next block.
  iconv(utf16_.get(), &from, &unread, &to, &room);
  if (unread == bytes_.size()) {
    throw InputError({name_},
                     fmt::format("is not valid UTF-16 at byte {}. Save it as UTF-8.", offset_));
  }
  text.append(decoded.data(), to);
  offset_ += from - bytes_.data();
  bytes_.erase(0, bytes_.size() - unread);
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
