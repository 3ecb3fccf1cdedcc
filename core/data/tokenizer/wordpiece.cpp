#include <algorithm>

#include "data/tokenizer/word_model.hpp"
#include "data/unicode.hpp"

namespace keel {
namespace {

class WordPiece : public WordModel {
 public:
  WordPiece(Value const& settings, Vocabulary const& vocabulary)
      : vocabulary_(vocabulary),
        prefix_(field_of(settings, "continuing_subword_prefix").text()),
        max_characters_(field_of(settings, "max_input_chars_per_word").integer()),
        unknown_(unknown_token(settings, vocabulary)) {
    field_of(settings, "unk_token");
  }

  void encode(std::span<std::string_view const> words, Tokens& ids,
              TokenStarts* starts) const override {
    std::string scratch;
    for (auto const word : words) {
      auto const first = ids.size();
      if (append_pieces(word, scratch, ids, starts)) continue;
      if (starts != nullptr) {
        starts->resize(starts->size() - (ids.size() - first));
        starts->push_back(word.data());
      }
      ids.resize(first);
      ids.push_back(unknown_);
    }
  }

 private:
  bool append_pieces(std::string_view word, std::string& piece, Tokens& ids,
                     TokenStarts* starts) const {
    auto const continuations = std::count_if(word.begin(), word.end(), is_continuation_byte);
    if (std::ssize(word) - continuations > max_characters_) return false;
    for (std::size_t start = 0; start < word.size();) {
      piece.assign(start == 0 ? std::string_view() : prefix_);
      auto const marker = piece.size();
      piece += word.substr(start, vocabulary_.longest());
      // Spellings are valid UTF-8, so a piece that ends inside a character is never found.
      Token id = no_token;
      while (piece.size() > marker && (id = vocabulary_.find(piece)) == no_token) piece.pop_back();
      if (id == no_token) return false;
      ids.push_back(id);
      if (starts != nullptr) starts->push_back(&word[start]);
      start += piece.size() - marker;
    }
    return true;
  }

  Vocabulary const& vocabulary_;
  std::string prefix_;
  std::int64_t max_characters_;
  Token unknown_;
};

}  // namespace

std::unique_ptr<WordModel> make_wordpiece(Value const& settings, Vocabulary const& vocabulary) {
  return std::make_unique<WordPiece>(settings, vocabulary);
}

}  // namespace keel
