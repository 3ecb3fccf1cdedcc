#pragma once

#include <string>
#include <vector>

namespace keel {

enum class Reading {
  current,
  /// As release 0.1.0 read it, faults included. Tells whether one of its runs still has its data.
  first_release,
};

/// What decides how data is read, beside the spec and the model's inputs.
struct DataOptions {
  std::vector<std::string> classes = {};  // their names, in order; empty if they have none
  /// Set if text cannot be read, to say why: the model's folder came without its tokenizer.
  std::string text_objection = {};
  bool documents = false;  // data.documents
  bool labelled = true;    // false for predicting, which passes over any labels
  Reading reading = Reading::current;

  bool is_current() const { return reading == Reading::current; }
};

}  // namespace keel
