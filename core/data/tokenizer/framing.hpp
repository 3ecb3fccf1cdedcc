#pragma once

#include <keel/value.hpp>
#include <vector>

#include "data/tokenizer/tokenizer.hpp"

namespace keel {

/// The "post_processor" of a tokenizer.json: the special tokens around one text or a pair.
class Framing {
 public:
  explicit Framing(Value const& stage);
  Framed apply(Tokens const& first, Tokens const* second) const;

 private:
  struct Slot {
    enum class Kind { special, first, second };
    Kind kind = Kind::special;
    Token type = 0;
    Tokens ids = {};
  };
  static std::vector<Slot> read_template(Value const& step, std::string const& key);

  std::vector<Slot> single_ = {{Slot::Kind::first, 0}};
  std::vector<Slot> pair_ = {{Slot::Kind::first, 0}, {Slot::Kind::second, 1}};
};

}  // namespace keel
