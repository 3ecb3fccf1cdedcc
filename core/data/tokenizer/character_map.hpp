#pragma once

#include <cstdint>
#include <keel/value.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace keel {

/// The normalizer Precompiled: SentencePiece's table of replacements, a double-array trie.
class CharacterMap {
 public:
  explicit CharacterMap(Value const& base64);
  /// `text` is valid UTF-8.
  std::string apply(std::string_view text) const;

 private:
  /// What stands for the shortest key that `text` starts with.
  std::optional<std::string_view> find(std::string_view text) const;
  void append_grapheme(std::string& out, std::string_view grapheme) const;

  std::vector<std::uint32_t> units_;
  std::string replacements_;  // each ends with a NUL
};

}  // namespace keel
