#pragma once

#include <keel/value.hpp>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "data/tokenizer/pattern.hpp"

namespace keel {

/// Where a stretch of text stands in the whole.
enum class Stretch { first, after_added_token, after_cut };

struct CutText {
  std::string_view text;  // the one that was cut, or `changed`
  std::vector<std::string_view> words = {};
  std::unique_ptr<std::string> changed = {};
};

/// How the step Metaspace spells spaces, as a pre-tokenizer and as a decoder.
struct SpaceSpelling {
  enum class Prepend { always, first, never };
  std::string space;
  Prepend prepend = Prepend::always;

  static SpaceSpelling of_step(Value const& step);
};

/// The "pre_tokenizer" of a tokenizer.json, which cuts text into words.
class PreTokenizer {
 public:
  explicit PreTokenizer(Value const& stage);

  /// Whether the vocabulary spells bytes instead of characters.
  bool byte_level() const { return byte_level_; }
  bool empty() const { return steps_.empty(); }

  /// `text` is valid UTF-8, unless this is empty. `marks` are ascending offsets, which become
  /// offsets into the result's text.
  CutText apply(std::string_view text, Stretch stretch, std::span<std::size_t> marks) const;

 private:
  /// What becomes of the delimiters.
  enum class Behavior { isolated, removed, merged_with_previous, merged_with_next, contiguous };
  struct Split {
    Pattern pattern;
    Behavior behavior = Behavior::isolated;
    bool inverted = false;  // the delimiters are what does not match
  };
  /// Cuts by a pattern, or else spells spaces and may cut before each.
  struct Step {
    std::optional<Split> split = {};
    SpaceSpelling spelling = {};
    bool cuts_at_spaces = false;
  };
  void add(Value const& step);
  static Behavior behavior_of(Value const& step);
  static void cut(Split const& split, std::vector<std::string_view>& words);

  std::vector<Step> steps_;
  bool byte_level_ = false;
};

}  // namespace keel
