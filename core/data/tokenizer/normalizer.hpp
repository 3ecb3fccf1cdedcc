#pragma once

#include <functional>
#include <keel/value.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace keel {

/// The "normalizer" of a tokenizer.json.
class Normalizer {
 public:
  explicit Normalizer(Value const& stage);

  bool empty() const { return steps_.empty(); }
  /// `text` is valid UTF-8.
  std::string apply(std::string_view text) const;

 private:
  std::vector<std::function<std::string(std::string_view)>> steps_;
};

}  // namespace keel
