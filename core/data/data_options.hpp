#pragma once

#include <string>
#include <vector>

namespace keel {

/// What decides how data is read, beside the spec and the model's inputs.
struct DataOptions {
  std::vector<std::string> classes = {};  // their names, in order; empty if they have none
  /// Set if text cannot be read, to say why: the model's folder came without its tokenizer.
  std::string text_objection = {};
  bool labelled = true;  // false for predicting, which passes over any labels
};

}  // namespace keel
