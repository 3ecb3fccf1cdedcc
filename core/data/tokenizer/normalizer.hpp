#pragma once

#include <functional>
#include <keel/value.hpp>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace keel {

/// The "normalizer" of a tokenizer.json.
class Normalizer {
 public:
  explicit Normalizer(Value const& stage);

  bool empty() const { return steps_.empty(); }
  /// `text` is valid UTF-8. A text that `continues` another has no start to pad or strip. `marks`
  /// are ascending offsets, which move along with the text.
  std::string apply(std::string_view text, bool continues = false,
                    std::span<std::size_t> marks = {}) const;

 private:
  using Rewrite = std::function<std::string(std::string_view)>;
  /// Rewrites the whole text, or else changes its ends.
  struct Step {
    Rewrite rewrite = {};
    std::string prefix = {};
    bool strips_left = false;
    bool strips_right = false;
  };
  void add(Value const& step);
  static void change_ends(Step const& step, std::string& text, bool continues,
                          std::span<std::size_t> marks);

  std::vector<Step> steps_;
};

/// What the step Replace does, as a normalizer and as a decoder.
std::function<std::string(std::string_view)> make_replacer(Value const& step);

}  // namespace keel
