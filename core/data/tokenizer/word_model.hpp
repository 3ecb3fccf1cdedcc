#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "data/tokenizer/description.hpp"

namespace keel {

/// Turns the words that a pre-tokenizer has cut into ids.
class WordModel {
 public:
  virtual ~WordModel() = default;
  virtual void encode(std::span<std::string_view const> words, Tokens& ids) const = 0;
};

/// Both keep a reference to the vocabulary.
std::unique_ptr<WordModel> make_bpe(Value const& settings, Vocabulary const& vocabulary,
                                    std::span<MergeRule const> merges, bool byte_level);
std::unique_ptr<WordModel> make_wordpiece(Value const& settings, Vocabulary const& vocabulary);

/// The id of the model's unk_token, or no_token if it names none.
Token unknown_token(Value const& settings, Vocabulary const& vocabulary);

}  // namespace keel
