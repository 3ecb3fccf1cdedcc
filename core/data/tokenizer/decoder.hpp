#pragma once

#include <keel/value.hpp>
#include <string>
#include <string_view>

namespace keel {

/// The "decoder" of a tokenizer.json, which joins spellings into text.
class Decoder {
 public:
  explicit Decoder(Value const& stage);
  void append(std::string& text, std::string_view spelling) const;

 private:
  enum class Kind { spaced, joined, byte_level, wordpiece };
  Kind kind_ = Kind::spaced;
  std::string prefix_;
  bool tidy_ = false;
};

}  // namespace keel
