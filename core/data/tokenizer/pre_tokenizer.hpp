#pragma once

#include <deque>
#include <keel/value.hpp>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace keel {

struct CutText {
  std::vector<std::string_view> views;  // into the text, or into `changed`
  std::deque<std::string> changed;
};

/// The "pre_tokenizer" of a tokenizer.json, which cuts text into words.
class PreTokenizer {
 public:
  explicit PreTokenizer(Value const& stage);

  /// Whether the vocabulary spells bytes instead of characters.
  bool byte_level() const { return byte_level_; }
  bool cuts() const { return !steps_.empty(); }

  /// `text` is valid UTF-8, if this cuts at all.
  CutText apply(std::string_view text) const;

 private:
  class Pattern;
  struct Step {
    std::shared_ptr<Pattern const> pattern;  // null: put a space before each word that has none
    bool keep_matches = true;
    bool keep_gaps = true;
  };
  void add(Value const& step);
  void add_split(Value const& step);

  std::vector<Step> steps_;
  bool byte_level_ = false;
};

}  // namespace keel
