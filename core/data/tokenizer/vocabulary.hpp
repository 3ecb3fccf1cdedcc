#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "data/tokenizer/tokenizer.hpp"

namespace keel {

constexpr Token no_token = -1;
constexpr std::int64_t max_vocabulary = std::int64_t{1} << 22;

/// Spellings and their ids, in flat tables, since there may be hundreds of thousands.
class Vocabulary {
 public:
  /// `id` is below max_vocabulary. Returns false, adding nothing, if the spelling or id is taken.
  bool add(std::string_view spelling, Token id);

  Token find(std::string_view spelling) const;
  /// Empty for an id that has none.
  std::string_view spelling(Token id) const;
  /// One more than the highest id.
  std::int64_t size() const { return std::ssize(places_); }
  std::size_t longest() const { return longest_; }

 private:
  struct Place {
    std::uint32_t offset = 0;
    std::int32_t length = -1;
  };
  std::size_t slot_of(std::string_view spelling) const;

  std::string letters_;
  std::vector<Place> places_;
  std::vector<Token> slots_ = std::vector<Token>(64, no_token);  // open addressing
  std::size_t count_ = 0;
  std::size_t longest_ = 0;
};

}  // namespace keel
