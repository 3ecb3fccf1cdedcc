#include <algorithm>
#include <array>
#include <bit>
#include <functional>
#include <utility>

#include "data/tokenizer/word_model.hpp"
#include "data/unicode.hpp"

namespace keel {
namespace {

class MergeTable {
 public:
  struct Entry {
    Token left = no_token;
    Token right = no_token;
    Token merged = no_token;
    std::int32_t rank = -1;  // negative: the pair does not merge
  };

  explicit MergeTable(std::span<MergeRule const> rules)
      : slots_(std::bit_ceil(rules.size() * 2 + 1)) {
    std::int32_t rank = 0;
    for (auto const& rule : rules) {
      slots_[slot_of(rule.left, rule.right)] = {rule.left, rule.right, rule.merged, rank++};
    }
  }

  Entry const& find(Token left, Token right) const { return slots_[slot_of(left, right)]; }

 private:
  std::size_t slot_of(Token left, Token right) const {
    auto const mask = slots_.size() - 1;
    auto const pair = static_cast<std::uint64_t>(left) << 22 | static_cast<std::uint64_t>(right);
    auto slot = (pair * 0x9E3779B97F4A7C15 >> 32) & mask;
    while (slots_[slot].rank >= 0 && (slots_[slot].left != left || slots_[slot].right != right)) {
      slot = (slot + 1) & mask;
    }
    return slot;
  }

  std::vector<Entry> slots_;
};

/// Merges one word after another, lowest rank first and leftmost on ties. The heap keeps a word of
/// a million letters as cheap for each letter as a short one.
class Merger {
 public:
  explicit Merger(MergeTable const& table) : table_(table) {}

  /// Appends what `letters` merge into. `letter_starts` is read only if `starts` is not null.
  void merge(std::span<Token const> letters, char const* const* letter_starts, Tokens& ids,
             TokenStarts* starts) {
    int const count = static_cast<int>(letters.size());
    symbols_.resize(count);
    for (int i = 0; i < count; ++i) symbols_[i] = {letters[i], i - 1, i + 1 < count ? i + 1 : -1};
    for (int i = 0; i + 1 < count; ++i) offer(i);
    while (!heap_.empty()) {
      std::pop_heap(heap_.begin(), heap_.end(), std::greater{});
      auto const best = heap_.back();
      heap_.pop_back();
      int const at = static_cast<int>(best & 0xFFFFFFFF);
      if (symbols_[at].rank == static_cast<std::int32_t>(best >> 32)) join(at);
    }
    for (int at = 0; at >= 0; at = symbols_[at].next) {
      ids.push_back(symbols_[at].id);
      if (starts != nullptr) starts->push_back(letter_starts[at]);
    }
  }

 private:
  struct Symbol {
    Token id = no_token;
    int previous = -1;
    int next = -1;
    std::int32_t rank = -1;  // of merging with the next; tells stale heap entries from live ones
    Token merged = no_token;
  };

  void offer(int at) {
    auto& symbol = symbols_[at];
    symbol.rank = -1;
    if (symbol.next < 0) return;
    auto const& entry = table_.find(symbol.id, symbols_[symbol.next].id);
    if (entry.rank < 0) return;
    symbol.rank = entry.rank;
    symbol.merged = entry.merged;
    heap_.push_back(static_cast<std::uint64_t>(entry.rank) << 32 | static_cast<unsigned>(at));
    std::push_heap(heap_.begin(), heap_.end(), std::greater{});
  }

  void join(int at) {
    auto& symbol = symbols_[at];
    auto& absorbed = symbols_[symbol.next];
    absorbed.rank = -1;
    symbol.id = symbol.merged;
    symbol.next = absorbed.next;
    if (symbol.next >= 0) symbols_[symbol.next].previous = at;
    if (symbol.previous >= 0) offer(symbol.previous);
    offer(at);
  }

  MergeTable const& table_;
  std::vector<Symbol> symbols_;
  std::vector<std::uint64_t> heap_;  // rank, then position
};

/// Which characters some merge puts side by side. Nothing merges across any other pair, so a text
/// that no pre-tokenizer cuts still merges in short runs. A collision only makes a run longer.
class Neighbours {
 public:
  Neighbours(Vocabulary const& vocabulary, std::span<MergeRule const> rules)
      : edges_(vocabulary.size()) {
    for (Token id = 0; id < vocabulary.size(); ++id) {
      auto const spelling = vocabulary.spelling(id);
      if (spelling.empty()) continue;
      std::size_t front = 0;
      auto back = spelling.size();
      edges_[id] = {next_character(spelling, front), previous_character(spelling, back)};
    }
    for (auto const& rule : rules) joined_[slot_of(rule.left, rule.right)] = true;
  }

  bool may_join(Token left, Token right) const { return joined_[slot_of(left, right)]; }

 private:
  static constexpr int slot_bits = 20;

  std::size_t slot_of(Token left, Token right) const {
    auto const pair = std::uint64_t{edges_[left].last} << 21 | edges_[right].first;
    return pair * 0x9E3779B97F4A7C15 >> (64 - slot_bits);
  }

  struct Edges {
    char32_t first = 0;
    char32_t last = 0;
  };
  std::vector<Edges> edges_;
  std::vector<bool> joined_ = std::vector<bool>(1 << slot_bits);
};

/// A word's tokens before any merge.
struct Letters {
  bool with_starts = false;
  Tokens ids = {};
  TokenStarts starts = {};

  void add(Token id, char const* start) {
    ids.push_back(id);
    if (with_starts) starts.push_back(start);
  }
};

class Bpe : public WordModel {
 public:
  Bpe(Value const& settings, Vocabulary const& vocabulary, std::span<MergeRule const> merges,
      bool byte_level)
      : vocabulary_(vocabulary),
        table_(merges),
        neighbours_(vocabulary, merges),
        fallback_(settings, vocabulary),
        merges_(!merges.empty()),
        byte_level_(byte_level),
        whole_words_first_(flag_of(settings, "ignore_merges", false)),
        fuse_unknown_(flag_of(settings, "fuse_unk", false)),
        unknown_(unknown_token(settings, vocabulary)) {
    for (int byte = 0; byte < 256; ++byte) {
      std::string spelling(byte_level ? 0 : 1, static_cast<char>(byte));
      if (byte_level) append_spelled_byte(spelling, byte);
      byte_ids_[byte] = vocabulary.find(spelling);
      if (byte_level && byte_ids_[byte] == no_token && fallback_.spells(spelling)) {
        refuse_step(settings, "byte_fallback for a byte that ByteLevel lacks", "either alone");
      }
    }
  }

  void encode(std::span<std::string_view const> words, Tokens& ids,
              TokenStarts* starts) const override {
    Merger merger(table_);
    Letters letters{starts != nullptr};
    std::string spelling;
    for (auto const word : words) {
      letters.ids.clear();
      letters.starts.clear();
      if (Token const whole = find_whole(word, spelling); whole != no_token) {
        letters.add(whole, word.data());
      } else {
        spell(word, letters);
      }
      if (merges_ && letters.ids.size() > 1) {
        merge_runs(letters, merger, ids, starts);
        continue;
      }
      ids.insert(ids.end(), letters.ids.begin(), letters.ids.end());
      if (starts != nullptr) {
        starts->insert(starts->end(), letters.starts.begin(), letters.starts.end());
      }
    }
  }

  bool keeps_apart(Token left, Token right) const override {
    return std::max(left, right) < vocabulary_.size() && !neighbours_.may_join(left, right);
  }

 private:
  void merge_runs(Letters const& letters, Merger& merger, Tokens& ids, TokenStarts* starts) const {
    std::span const all(letters.ids);
    for (std::size_t begin = 0, end = 1; begin < all.size(); begin = end++) {
      while (end < all.size() && neighbours_.may_join(all[end - 1], all[end])) ++end;
      merger.merge(all.subspan(begin, end - begin),
                   starts != nullptr ? &letters.starts[begin] : nullptr, ids, starts);
    }
  }

  Token find_whole(std::string_view word, std::string& spelling) const {
    if (!whole_words_first_ || word.size() > vocabulary_.longest()) return no_token;
    if (!byte_level_) return vocabulary_.find(word);
    spelling.clear();
    for (char const byte : word) append_spelled_byte(spelling, byte);
    return vocabulary_.find(spelling);
  }

  /// As in the reference, an unknown token waits until a letter of the vocabulary follows.
  void spell(std::string_view word, Letters& letters) const {
    char const* unknown_start = nullptr;
    auto const place_unknown = [&] {
      if (unknown_start == nullptr) return;
      auto const* const start = std::exchange(unknown_start, nullptr);
      letters.add(unknown_,
                  letters.starts.empty() ? start : std::max(start, letters.starts.back()));
    };
    for (std::size_t at = 0; at < word.size();) {
      auto const start = at++;
      while (!byte_level_ && at < word.size() && is_continuation_byte(word[at])) ++at;
      auto const letter = word.substr(start, at - start);
      Token const id = letter.size() == 1 ? byte_ids_[static_cast<unsigned char>(letter[0])]
                                          : vocabulary_.find(letter);
      if (id != no_token) {
        place_unknown();
        letters.add(id, letter.data());
      } else if (!byte_level_ && fallback_.spells(letter)) {
        for (char const& byte : letter) letters.add(fallback_.id(byte), &byte);
      } else if (unknown_ != no_token) {
        if (!fuse_unknown_) place_unknown();
        if (unknown_start == nullptr) unknown_start = letter.data();
      } else if (!byte_level_) {  // the reference drops a byte that has no id
        refuse_character(letter);
      }
    }
    place_unknown();
  }

  Vocabulary const& vocabulary_;
  MergeTable table_;
  Neighbours neighbours_;
  ByteFallback fallback_;
  bool merges_;
  bool byte_level_;
  bool whole_words_first_;
  bool fuse_unknown_;
  Token unknown_;
  std::array<Token, 256> byte_ids_{};
};

}  // namespace

std::unique_ptr<WordModel> make_bpe(Value const& settings, Vocabulary const& vocabulary,
                                    std::span<MergeRule const> merges, bool byte_level) {
  auto const refuse = [&](std::string const& key) {
    refuse_step(settings, "BPE with " + key, "BPE without it");
  };
  if (!settings["dropout"].is_null() && settings["dropout"].number() != 0) refuse("dropout");
  for (auto const* key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!settings[key].is_null() && !settings[key].text().empty()) refuse(key);
  }
  return std::make_unique<Bpe>(settings, vocabulary, merges, byte_level);
}

}  // namespace keel
