#include "data/tokenizer/decoder.hpp"

#include "data/tokenizer/description.hpp"
#include "data/unicode.hpp"

namespace keel {
namespace {

/// An added token may hold characters that spell no byte. It then stands for itself.
std::string unspelled(std::string_view spelling) {
  std::string bytes;
  for (std::size_t at = 0; at < spelling.size();) {
    int const byte = spelled_byte(next_character(spelling, at));
    if (byte < 0) return std::string(spelling);
    bytes += static_cast<char>(byte);
  }
  return bytes;
}

bool follows_without_space(std::string_view word) {
  for (auto const* start : {".", "?", "!", ",", "n't", "'m", "'s", "'ve", "'re"}) {
    if (word.starts_with(start)) return true;
  }
  return false;
}

}  // namespace

Decoder::Decoder(Value const& stage) {
  for (auto const& step : stage_steps(stage, "decoders")) {
    auto const& type = type_of(step);
    if (type == "ByteLevel") {
      kind_ = Kind::byte_level;
    } else if (type == "WordPiece") {
      kind_ = Kind::wordpiece;
      prefix_ = field_of(step, "prefix").text();
      tidy_ = flag_of(step, "cleanup", true);
    } else if (type == "Fuse") {
      if (kind_ == Kind::spaced) kind_ = Kind::joined;
    } else {
      refuse_step(step, "the decoder " + type, "ByteLevel, WordPiece and Fuse");
    }
  }
}

void Decoder::append(std::string& text, std::string_view spelling) const {
  if (kind_ == Kind::byte_level) {
    text += unspelled(spelling);
  } else if (kind_ == Kind::joined || text.empty()) {
    text += spelling;
  } else if (kind_ == Kind::wordpiece && spelling.starts_with(prefix_)) {
    text += spelling.substr(prefix_.size());
  } else {
    if (!tidy_ || !follows_without_space(spelling)) text += ' ';
    text += spelling;
  }
}

}  // namespace keel
