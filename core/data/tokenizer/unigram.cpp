#include <fmt/core.h>

#include <algorithm>

#include "data/tokenizer/word_model.hpp"
#include "data/unicode.hpp"

namespace keel {
namespace {

constexpr double unknown_penalty = 10;
constexpr std::size_t max_piece_bytes = 1024;

/// Cuts each word into the pieces whose scores have the highest sum.
class Unigram : public WordModel {
 public:
  Unigram(Value const& settings, Vocabulary const& vocabulary, std::vector<double> scores)
      : vocabulary_(vocabulary),
        scores_(std::move(scores)),
        fallback_(settings, vocabulary),
        unknown_(settings["unk_id"].is_null() ? no_token : token_of(settings["unk_id"])) {
    if (scores_.empty() || std::ssize(scores_) != vocabulary.size()) {
      throw InputError(settings.position(), "a Unigram's vocab is a list of [token, score].");
    }
    if (unknown_ >= vocabulary.size()) {
      throw InputError(settings.position(), "the unk_id is not in the vocabulary.");
    }
    if (vocabulary.longest() > max_piece_bytes) {
      throw InputError(settings.position(),
                       fmt::format("a token is longer than {} bytes.", max_piece_bytes));
    }
    unknown_score_ = *std::min_element(scores_.begin(), scores_.end()) - unknown_penalty;
    for (Token id = 0; id < vocabulary.size(); ++id) {
      auto const spelling = vocabulary.spelling(id);
      if (spelling.empty()) continue;
      auto& longest = longest_[slot_of(spelling)];
      longest = std::max(longest, static_cast<std::uint16_t>(spelling.size()));
    }
  }

  void encode(std::span<std::string_view const> words, Tokens& ids,
              TokenStarts* starts) const override {
    std::vector<Path> best;
    std::vector<std::size_t> ends;
    auto const add = [&](Token id, char const* start) {
      ids.push_back(id);
      if (starts != nullptr) starts->push_back(start);
    };
    for (auto const word : words) {
      search(word, best);
      ends.clear();
      bool before_unknown = false;
      for (auto at = word.size(); at > 0; at -= best[at].length) {
        bool const unknown = best[at].last == unknown_;
        if (!(unknown && before_unknown)) ends.push_back(at);
        before_unknown = unknown;
      }
      for (std::size_t start = 0; !ends.empty(); start = ends.back(), ends.pop_back()) {
        auto const piece = word.substr(start, ends.back() - start);
        Token id = best[ends.back()].last;
        if (id == unknown_) id = vocabulary_.find(piece);
        if (id == no_token && fallback_.spells(piece)) {
          for (char const& byte : piece) add(fallback_.id(byte), &byte);
        } else {
          add(id == no_token ? unknown_ : id, piece.data());
        }
      }
    }
  }

 private:
  /// The best way to some offset of a word.
  struct Path {
    double score = 0;
    Token last = no_token;
    std::uint32_t length = 0;  // of the last piece; 0 while there is no way
  };

  static std::size_t slot_of(std::string_view text) {
    std::size_t at = 0;
    return next_character(text, at) & 0xFFFF;
  }

  void search(std::string_view word, std::vector<Path>& best) const {
    best.assign(word.size() + 1, {});
    for (std::size_t start = 0, next = 0; start < word.size(); start = next) {
      auto const offer = [&](std::size_t end, Token id, double score) {
        score += best[start].score;
        if (best[end].length > 0 && score <= best[end].score) return;
        best[end] = {score, id, static_cast<std::uint32_t>(end - start)};
      };
      next_character(word, next);
      auto const reach = std::min(word.size(), start + longest_[slot_of(word.substr(start))]);
      bool letter_known = false;
      for (auto end = next; end <= reach; ++end) {
        if (end < word.size() && is_continuation_byte(word[end])) continue;
        Token const id = vocabulary_.find(word.substr(start, end - start));
        if (id == no_token) continue;
        offer(end, id, scores_[id]);
        letter_known |= end == next;
      }
      if (letter_known) continue;
      offer(next, unknown_, unknown_score_);
      if (best[next].last == no_token) refuse_character(word.substr(start, next - start));
    }
  }

  Vocabulary const& vocabulary_;
  std::vector<double> scores_;
  ByteFallback fallback_;
  Token unknown_;
  double unknown_score_ = 0;
  std::vector<std::uint16_t> longest_ = std::vector<std::uint16_t>(1 << 16);  // by first character
};

}  // namespace

std::unique_ptr<WordModel> make_unigram(Value const& settings, Vocabulary const& vocabulary,
                                        std::vector<double> scores) {
  return std::make_unique<Unigram>(settings, vocabulary, std::move(scores));
}

}  // namespace keel
