#pragma once

#include <functional>
#include <keel/value.hpp>
#include <string>
#include <vector>

namespace keel {

/// What decides how data is read, beside the spec and the model's inputs.
struct DataOptions {
  std::vector<std::string> classes = {};  // their names, in order; empty if they have none
  /// Set if text cannot be read, to say why: the model's folder came without its tokenizer.
  std::string text_objection = {};
  bool labelled = true;  // false for predicting, which passes over any labels
  /// Throws for a prompt's row that could not be scored.
  std::function<void(Value const& row)> check_row = {};
  std::string checked_by = {};  // differs if that does, so that cached rows are checked again
};

}  // namespace keel
