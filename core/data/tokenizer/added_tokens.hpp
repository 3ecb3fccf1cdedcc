#pragma once

#include <bitset>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "data/tokenizer/vocabulary.hpp"

namespace keel {

struct AddedToken {
  std::string content;
  Token id = no_token;
  bool special = false;
  bool single_word = false;
  bool strips_left = false;
  bool strips_right = false;
};

/// Finds the tokens that are cut out of a text before anything else: leftmost, then longest.
class AddedTokenFinder {
 public:
  void add(AddedToken token);
  bool empty() const { return tokens_.empty(); }

  struct Found {
    std::size_t begin = 0;
    std::size_t end = 0;
    Token id = no_token;
  };
  /// The first one from `from` on; if there is none, no_token at the end of the text.
  Found find(std::string_view text, std::size_t from) const;
  /// The longest one that is spelled from `at` on, or null.
  AddedToken const* longest_at(std::string_view text, std::size_t at) const;

 private:
  std::vector<AddedToken> tokens_;
  std::bitset<256> first_bytes_;
  std::unordered_map<std::size_t, std::size_t> children_;  // a trie: node * 256 + byte -> node
  std::vector<int> token_at_ = {-1};                       // for each node
};

}  // namespace keel
