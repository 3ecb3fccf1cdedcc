#include "data/tokenizer/word_model.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "data/unicode.hpp"

namespace keel {

Token unknown_token(Value const& settings, Vocabulary const& vocabulary) {
  auto const& name = settings["unk_token"];
  if (name.is_null()) return no_token;
  Token const id = vocabulary.find(name.text());
  if (id == no_token) {
    throw InputError(name.position(),
                     fmt::format("the unk_token '{}' is not in the vocabulary.", name.text()));
  }
  return id;
}

void refuse_character(std::string_view letter) {
  std::size_t at = 0;
  throw InputError(fmt::format("the tokenizer has no id for the character {} (U+{:04X}).",
                               to_string(Value(std::string(letter))),
                               static_cast<std::uint32_t>(next_character(letter, at))));
}

ByteFallback::ByteFallback(Value const& settings, Vocabulary const& vocabulary) {
  ids_.fill(no_token);
  if (!flag_of(settings, "byte_fallback", false)) return;
  for (int byte = 0; byte < 256; ++byte) {
    ids_[byte] = vocabulary.find(fmt::format("<0x{:02X}>", byte));
  }
}

bool ByteFallback::spells(std::string_view text) const {
  return std::none_of(text.begin(), text.end(), [&](char byte) { return id(byte) == no_token; });
}

}  // namespace keel
