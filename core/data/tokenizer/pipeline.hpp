#pragma once

#include <map>
#include <memory>

#include "data/tokenizer/added_tokens.hpp"
#include "data/tokenizer/normalizer.hpp"
#include "data/tokenizer/pre_tokenizer.hpp"
#include "data/tokenizer/word_model.hpp"

namespace keel {

/// The stages from a text to its ids.
class Pipeline {
 public:
  /// With `splits_special`, special tokens in a text are encoded like the text around them.
  Pipeline(TokenizerDescription description, bool splits_special);
  Pipeline(Pipeline const&) = delete;  // the model refers to the vocabulary
  Pipeline& operator=(Pipeline const&) = delete;

  struct Encoded : PlacedTokens {
    std::size_t words = 0;
  };
  /// `marks` are ascending offsets into the text, each of which gets a place.
  Encoded encode(std::string_view text, Stretch stretch, std::span<std::size_t> marks = {}) const;
  /// See Tokenizer::last_safe_cut.
  std::size_t last_safe_cut(std::string_view text) const;

  Vocabulary const& vocabulary() const { return vocabulary_; }
  std::map<Token, AddedToken> const& added() const { return added_; }
  std::size_t added_token_length(std::string_view text) const;
  bool letter_by_letter() const { return letter_by_letter_; }
  bool byte_level() const { return pre_tokenizer_.byte_level(); }

 private:
  void add_token(Value const& entry, bool splits_special);
  void encode_words(std::string_view text, Stretch stretch, std::span<std::size_t> marks,
                    Encoded& encoded) const;
  bool can_cut(std::string_view text, std::size_t at) const;

  Vocabulary vocabulary_;
  Normalizer normalizer_;
  PreTokenizer pre_tokenizer_;
  std::unique_ptr<WordModel> model_;
  std::map<Token, AddedToken> added_;
  AddedTokenFinder before_normalizing_;
  AddedTokenFinder after_normalizing_;
  std::size_t longest_added_ = 0;
  bool letter_by_letter_ = false;
};

}  // namespace keel
