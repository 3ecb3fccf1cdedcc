#include "data/tokenizer/character_map.hpp"

#include <utf8proc.h>

#include <cstring>

#include "data/unicode.hpp"

namespace keel {
namespace {

[[noreturn]] void damaged(Value const& map) {
  throw InputError(map.position(), "the normalizer's precompiled_charsmap is damaged.");
}

std::string from_base64(Value const& encoded) {
  constexpr std::string_view digits =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string_view const text = encoded.text();
  std::string bytes;
  std::uint32_t bits = 0;
  int count = 0;
  for (char const letter : text.substr(0, text.find_last_not_of('=') + 1)) {
    auto const digit = digits.find(letter);
    if (digit == std::string_view::npos) damaged(encoded);
    bits = bits << 6 | static_cast<std::uint32_t>(digit);
    count += 6;
    if (count < 8) continue;
    count -= 8;
    bytes += static_cast<char>(bits >> count);
  }
  return bytes;
}

std::size_t offset_of(std::uint32_t unit) { return (unit >> 10) << ((unit & 0x200) >> 6); }
std::uint32_t label_of(std::uint32_t unit) { return unit & 0x800000FF; }
bool has_leaf(std::uint32_t unit) { return (unit & 0x100) != 0; }
std::size_t value_of(std::uint32_t leaf) { return leaf & 0x7FFFFFFF; }

}  // namespace

CharacterMap::CharacterMap(Value const& base64) {
  auto const bytes = from_base64(base64);
  std::uint32_t trie_bytes = 0;
  if (bytes.size() >= 4) std::memcpy(&trie_bytes, bytes.data(), 4);
  if (trie_bytes < 4 || trie_bytes > bytes.size() - 4) damaged(base64);
  units_.resize(trie_bytes / 4);
  std::memcpy(units_.data(), bytes.data() + 4, units_.size() * 4);
  replacements_ = bytes.substr(4 + units_.size() * 4);
  if (find_invalid_utf8(replacements_) != std::string_view::npos) damaged(base64);
}

std::optional<std::string_view> CharacterMap::find(std::string_view text) const {
  auto node = offset_of(units_[0]);
  for (unsigned char const byte : text) {
    node ^= byte;
    if (byte == 0 || node >= units_.size() || label_of(units_[node]) != byte) break;
    auto const unit = units_[node];
    node ^= offset_of(unit);
    if (!has_leaf(unit)) continue;
    auto const start = node < units_.size() ? value_of(units_[node]) : std::string::npos;
    if (start > replacements_.size() || is_continuation_byte(replacements_[start])) {
      throw InputError("the normalizer's precompiled_charsmap points outside itself.");
    }
    return replacements_.c_str() + start;
  }
  return std::nullopt;
}

/// The reference replaces a short grapheme whole, even if only its start is a key.
void CharacterMap::append_grapheme(std::string& out, std::string_view grapheme) const {
  if (auto const whole = grapheme.size() < 6 ? find(grapheme) : std::nullopt) {
    out += *whole;
    return;
  }
  for (std::size_t at = 0; at < grapheme.size();) {
    auto const start = at;
    next_character(grapheme, at);
    auto const letter = grapheme.substr(start, at - start);
    out += start == 0 && grapheme.size() < 6 ? letter : find(letter).value_or(letter);
  }
}

std::string CharacterMap::apply(std::string_view text) const {
  std::string out;
  out.reserve(text.size());
  utf8proc_int32_t state = 0;
  utf8proc_int32_t previous = 0;
  std::size_t start = 0;
  for (std::size_t at = 0; at < text.size();) {
    auto const here = at;
    auto const next = static_cast<utf8proc_int32_t>(next_character(text, at));
    bool const plain = previous < 0x80 && next < 0x80 && previous != '\r';
    if (plain) state = 0;
    if (here > 0 && (plain || utf8proc_grapheme_break_stateful(previous, next, &state))) {
      append_grapheme(out, text.substr(start, here - start));
      start = here;
    }
    previous = next;
  }
  append_grapheme(out, text.substr(start));
  return out;
}

}  // namespace keel
