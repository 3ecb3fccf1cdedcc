#pragma once

#include <functional>
#include <keel/value.hpp>
#include <string>
#include <vector>

namespace keel {

/// The "decoder" of a tokenizer.json, which joins spellings into text.
class SpellingDecoder {
 public:
  using Spellings = std::vector<std::string>;

  explicit SpellingDecoder(Value const& stage);
  /// Bytes that are no UTF-8 stay as they are, since the next token may complete them.
  std::string apply(Spellings spellings) const;

 private:
  void add(Value const& step);

  std::vector<std::function<void(Spellings&)>> steps_;
};

}  // namespace keel
