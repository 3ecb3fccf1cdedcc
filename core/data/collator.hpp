#pragma once

#include <keel/model_inputs.hpp>
#include <keel/random.hpp>

#include "data/dataset.hpp"

namespace keel {

/// Turns an example into a model's inputs: masks or shifts labels, derives what data left out, and
/// pads.
class Collator {
 public:
  Collator(ModelInputs inputs, Tokenizer tokenizer,
           std::shared_ptr<ReferenceTable const> reference = {});

  /// Returns the example's tokens. `random` decides what a masked model's example hides.
  std::int64_t write(Example example, RandomStream const& random, Rows rows) const;
  /// The example with the labels that `write` would give it, but not yet shifted.
  Example labelled(Example example, RandomStream const& random) const;
  /// As Dataset::documents.
  std::vector<std::int64_t> documents(Example const& example) const;

 private:
  std::int64_t length_of(Example const& example) const;
  void write_rows(Example const& example, std::int64_t length, Rows rows) const;

  ModelInputs inputs_;
  Tokenizer tokenizer_;
  std::shared_ptr<ReferenceTable const> reference_;
  int ids_;
  int attention_mask_;
  std::int64_t vocabulary_ = 1;
  Token pad_token_ = 0;
  Token mask_token_ = 0;
};

}  // namespace keel
