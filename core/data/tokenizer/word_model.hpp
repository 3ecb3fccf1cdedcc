#pragma once

#include <array>
#include <memory>
#include <span>
#include <string_view>

#include "data/tokenizer/description.hpp"

namespace keel {

/// Where each token starts in the word that it came from.
using TokenStarts = std::vector<char const*>;

/// Turns the words that a pre-tokenizer has cut into ids.
class WordModel {
 public:
  virtual ~WordModel() = default;
  /// Appends to `ids`, and to `starts` unless that is null.
  virtual void encode(std::span<std::string_view const> words, Tokens& ids,
                      TokenStarts* starts) const = 0;
  /// Whether a word that is cut between these tokens keeps its ids, whatever stands around them.
  virtual bool keeps_apart(Token /*left*/, Token /*right*/) const { return false; }
};

/// All keep a reference to the vocabulary.
std::unique_ptr<WordModel> make_bpe(Value const& settings, Vocabulary const& vocabulary,
                                    std::span<MergeRule const> merges, bool byte_level);
std::unique_ptr<WordModel> make_wordpiece(Value const& settings, Vocabulary const& vocabulary);
std::unique_ptr<WordModel> make_unigram(Value const& settings, Vocabulary const& vocabulary,
                                        std::vector<double> scores);

/// The id of the model's unk_token, or no_token if it names none.
Token unknown_token(Value const& settings, Vocabulary const& vocabulary);

[[noreturn]] void refuse_character(std::string_view letter);

/// The tokens <0x00> to <0xFF>, in which a model with "byte_fallback" spells what it does not know.
class ByteFallback {
 public:
  ByteFallback(Value const& settings, Vocabulary const& vocabulary);
  bool spells(std::string_view text) const;
  Token id(char byte) const { return ids_[static_cast<unsigned char>(byte)]; }

 private:
  std::array<Token, 256> ids_{};
};

}  // namespace keel
