#include "data/unicode.hpp"

#include <utf8proc.h>

#include <array>

namespace keel {
namespace {

bool in_categories(char32_t character, utf8proc_category_t first, utf8proc_category_t last) {
  auto const category = utf8proc_category(static_cast<utf8proc_int32_t>(character));
  return category >= first && category <= last;
}

struct ByteAlphabet {
  std::array<char32_t, 256> characters{};
  std::array<int, 256 + 68> bytes{};

  constexpr ByteAlphabet() {
    bytes.fill(-1);
    char32_t next_stand_in = 256;
    for (int byte = 0; byte < 256; ++byte) {
      bool const printable = (byte > 32 && byte < 127) || (byte > 160 && byte != 173);
      characters[byte] = printable ? byte : next_stand_in++;
      bytes[characters[byte]] = byte;
    }
  }
};

constexpr ByteAlphabet byte_alphabet;

}  // namespace

std::size_t find_invalid_utf8(std::string_view text) {
  auto const* const bytes = reinterpret_cast<utf8proc_uint8_t const*>(text.data());
  for (std::size_t at = 0; at < text.size();) {
    if (bytes[at] < 0x80) {
      ++at;
      continue;
    }
    utf8proc_int32_t character = 0;
    auto const length = utf8proc_iterate(bytes + at, std::ssize(text) - at, &character);
    if (length < 0) return at;
    at += length;
  }
  return std::string_view::npos;
}

std::size_t whole_characters(std::string_view text) {
  for (std::size_t back = 1; back <= 3 && back <= text.size(); ++back) {
    auto const byte = static_cast<unsigned char>(text[text.size() - back]);
    if (is_continuation_byte(static_cast<char>(byte))) continue;
    std::size_t const length = byte < 0x80 ? 1 : byte < 0xE0 ? 2 : byte < 0xF0 ? 3 : 4;
    return length > back ? text.size() - back : text.size();
  }
  return text.size();
}

void append_utf8(std::string& text, char32_t character) {
  if (character < 0x80) {
    text += static_cast<char>(character);
    return;
  }
  std::array<utf8proc_uint8_t, 4> bytes{};
  auto const length = utf8proc_encode_char(static_cast<utf8proc_int32_t>(character), bytes.data());
  text.append(bytes.begin(), bytes.begin() + length);
}

bool is_white_space(char32_t character) {
  if (character < 0x80) return character == ' ' || (character >= '\t' && character <= '\r');
  return character == 0x85 || in_categories(character, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

std::size_t after_white_space(std::string_view text) {
  std::size_t end = 0;
  for (auto at = end; at < text.size() && is_white_space(next_character(text, at));) end = at;
  return end;
}

std::size_t before_white_space(std::string_view text) {
  auto start = text.size();
  for (auto at = start; at > 0 && is_white_space(previous_character(text, at));) start = at;
  return start;
}

bool is_letter_or_number(char32_t character) {
  return in_categories(character, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO) ||
         in_categories(character, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO);
}

bool is_mark(char32_t character) {
  return in_categories(character, UTF8PROC_CATEGORY_MN, UTF8PROC_CATEGORY_ME);
}

bool is_punctuation(char32_t character) {
  return in_categories(character, UTF8PROC_CATEGORY_PC, UTF8PROC_CATEGORY_PO);
}

void append_spelled_byte(std::string& text, unsigned char byte) {
  append_utf8(text, byte_alphabet.characters[byte]);
}

int spelled_byte(char32_t character) {
  return character < byte_alphabet.bytes.size() ? byte_alphabet.bytes[character] : -1;
}

}  // namespace keel
