#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace keel {

/// The offset of the first byte that is not part of valid UTF-8, or npos.
std::size_t find_invalid_utf8(std::string_view text);

constexpr bool is_continuation_byte(char byte) { return (byte & 0xC0) == 0x80; }

/// The character at `at` in valid UTF-8. Moves `at` past it.
inline char32_t next_character(std::string_view text, std::size_t& at) {
  auto const lead = static_cast<unsigned char>(text[at++]);
  if (lead < 0x80) return lead;
  char32_t character = lead & (lead < 0xE0 ? 0x1F : lead < 0xF0 ? 0x0F : 0x07);
  while (at < text.size() && is_continuation_byte(text[at])) {
    character = character << 6 | (text[at++] & 0x3F);
  }
  return character;
}

/// The character that ends at `at` in valid UTF-8. Moves `at` to its start.
inline char32_t previous_character(std::string_view text, std::size_t& at) {
  do {
    --at;
  } while (at > 0 && is_continuation_byte(text[at]));
  auto start = at;
  return next_character(text, start);
}

/// The length of `text` without a last character that is still incomplete.
std::size_t whole_characters(std::string_view text);

void append_utf8(std::string& text, char32_t character);

bool is_white_space(char32_t character);
/// Where the white space at the start of valid UTF-8 ends, and where that at its end starts.
std::size_t after_white_space(std::string_view text);
std::size_t before_white_space(std::string_view text);
bool is_letter_or_number(char32_t character);
bool is_mark(char32_t character);
bool is_punctuation(char32_t character);

/// Byte-level vocabularies spell each byte as one printable character.
void append_spelled_byte(std::string& text, unsigned char byte);
/// The byte that a character spells, or -1.
int spelled_byte(char32_t character);

}  // namespace keel
