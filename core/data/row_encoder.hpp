#pragma once

#include <mutex>

#include "data/files/json_row.hpp"
#include "data/model_inputs.hpp"

namespace keel {

struct EncodedRow {
  Example example;
  bool truncated = false;
  bool has_labels = true;  // that count
};

/// Turns the rows that are one example each into a model's inputs. Threads may share one.
class RowEncoder {
 public:
  RowEncoder(ModelInputs const& inputs, Tokenizer const& tokenizer, Value chat_format);

  enum class Form { arrays, messages, completion, labelled_text, text };
  /// Throws an InputError if the row has no form that suits the model.
  Form form_of(JsonRow const& row) const;

  EncodedRow encode(JsonRow const& row) const;

 private:
  EncodedRow from_arrays(JsonRow const& row) const;
  EncodedRow from_labelled_text(JsonRow const& row) const;
  EncodedRow from_labelled_ids(JsonRow const& row, LabelledTokens const& tokens) const;
  LabelledTokens completion(JsonRow const& row) const;
  LabelledTokens conversation(JsonRow const& row) const;
  Tokens encode_field(JsonRow const& row, std::string const& name) const;
  void drop_masked_positions(JsonRow const& row, Example& example) const;

  ModelInputs const& inputs_;
  Tokenizer const& tokenizer_;
  Value chat_format_;
  mutable std::mutex chat_mutex_;
  mutable std::optional<ChatFormat> chat_;  // only data with messages needs one
};

}  // namespace keel
