#pragma once

#include <keel/value.hpp>
#include <memory>
#include <string_view>

namespace keel {

/// A regular expression of a tokenizer.json. Copies are cheap, and threads may share one.
class Pattern {
 public:
  Pattern(std::string_view expression, Position const& where);
  /// A step's "pattern", which is {"String": ...} or {"Regex": ...}.
  static Pattern of_step(Value const& step);

  /// Looks for matches on one thread.
  class Search {
   public:
    explicit Search(Pattern const& pattern);
    /// The first match from `from` on in valid UTF-8; empty if there is none.
    std::string_view find(std::string_view text, std::size_t from) const;

   private:
    Pattern const& pattern_;
    std::shared_ptr<void> match_;
  };

 private:
  struct Compiled;
  std::shared_ptr<Compiled const> compiled_;
};

}  // namespace keel
