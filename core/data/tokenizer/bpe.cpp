#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <functional>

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

  /// Replaces ids[first...] with what they merge into.
  void merge(Tokens& ids, std::size_t first) {
    int const count = static_cast<int>(ids.size() - first);
    if (count < 2) return;
    symbols_.resize(count);
    for (int i = 0; i < count; ++i)
      symbols_[i] = {ids[first + i], i - 1, i + 1 < count ? i + 1 : -1};
    for (int i = 0; i + 1 < count; ++i) offer(i);
    while (!heap_.empty()) {
      std::pop_heap(heap_.begin(), heap_.end(), std::greater{});
      auto const best = heap_.back();
      heap_.pop_back();
      int const at = static_cast<int>(best & 0xFFFFFFFF);
      if (symbols_[at].rank == static_cast<std::int32_t>(best >> 32)) join(at);
    }
    ids.resize(first);
    for (int at = 0; at >= 0; at = symbols_[at].next) ids.push_back(symbols_[at].id);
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

class Bpe : public WordModel {
 public:
  Bpe(Value const& settings, Vocabulary const& vocabulary, std::span<MergeRule const> merges,
      bool byte_level)
      : vocabulary_(vocabulary),
        table_(merges),
        merges_(!merges.empty()),
        byte_level_(byte_level),
        whole_words_first_(flag_of(settings, "ignore_merges", false)),
        fuse_unknown_(flag_of(settings, "fuse_unk", false)),
        unknown_(unknown_token(settings, vocabulary)) {
    for (int byte = 0; byte < 256; ++byte) {
      std::string spelling;
      append_spelled_byte(spelling, byte);
      byte_ids_[byte] = vocabulary.find(spelling);
    }
  }

  void encode(std::span<std::string_view const> words, Tokens& ids) const override {
    Merger merger(table_);
    std::string spelling;
    for (auto const word : words) {
      if (Token const whole = find_whole(word, spelling); whole != no_token) {
        ids.push_back(whole);
        continue;
      }
      auto const first = ids.size();
      append_letters(word, ids);
      if (merges_) merger.merge(ids, first);
    }
  }

 private:
  Token find_whole(std::string_view word, std::string& spelling) const {
    if (!whole_words_first_ || word.size() > vocabulary_.longest()) return no_token;
    if (!byte_level_) return vocabulary_.find(word);
    spelling.clear();
    for (char const byte : word) append_spelled_byte(spelling, byte);
    return vocabulary_.find(spelling);
  }

  void append_letters(std::string_view word, Tokens& ids) const {
    bool after_unknown = false;
    for (std::size_t at = 0; at < word.size();) {
      auto const id = byte_level_ ? byte_ids_[static_cast<unsigned char>(word[at++])]
                                  : find_character(word, at);
      // With no unk_token, the reference drops a byte that has no id.
      if (id != no_token) {
        ids.push_back(id);
      } else if (unknown_ != no_token && !(fuse_unknown_ && after_unknown)) {
        ids.push_back(unknown_);
      }
      after_unknown = id == no_token;
    }
  }

  Token find_character(std::string_view word, std::size_t& at) const {
    auto const start = at;
    auto const character = static_cast<std::uint32_t>(next_character(word, at));
    auto const letter = word.substr(start, at - start);
    Token const id = vocabulary_.find(letter);
    if (id == no_token && unknown_ == no_token) {
      throw InputError(fmt::format("the tokenizer has no id for the character {} (U+{:04X}).",
                                   to_string(Value(std::string(letter))), character));
    }
    return id;
  }

  Vocabulary const& vocabulary_;
  MergeTable table_;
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
    refuse_step(settings, "BPE with " + key, "byte-level BPE and WordPiece");
  };
  if (flag_of(settings, "byte_fallback", false)) refuse("byte_fallback");
  if (!settings["dropout"].is_null() && settings["dropout"].number() != 0) refuse("dropout");
  for (auto const* key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!settings[key].is_null() && !settings[key].text().empty()) refuse(key);
  }
  return std::make_unique<Bpe>(settings, vocabulary, merges, byte_level);
}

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

}  // namespace keel
