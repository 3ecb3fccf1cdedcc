#pragma once

#include <mutex>

#include "data/chat.hpp"
#include "data/rows/row_form.hpp"
#include "data/sources/example_source.hpp"

namespace keel {

struct EncodedRow {
  Example example;
  std::int64_t length = 0;  // before truncation; 0 if no input is a sequence
  std::int64_t cut_tokens = 0;
  std::optional<std::int64_t> counted_labels = {};  // unset if that is not yet known
  bool merged_prompt = false;  // alone, the prompt has other tokens than before its completion
  bool unused_label = false;
  bool conversation = false;
  bool packed = false;  // with several documents
};

/// Turns the rows that are one example each into a model's inputs. Threads may share one.
class RowEncoder {
 public:
  explicit RowEncoder(SourceContext const& context);

  EncodedRow encode(Passage passage) const;

 private:
  EncodedRow from_numbers(JsonRow const& row) const;
  EncodedRow from_text(JsonRow const& row, RowForm form) const;
  EncodedRow from_labelled_text(JsonRow const& row) const;
  EncodedRow from_labelled_ids(JsonRow const& row, LabelledTokens const& tokens) const;
  EncodedRow from_completion(JsonRow const& row) const;
  LabelledTokens conversation(JsonRow const& row, RowForm form) const;
  Tokens encode_text(JsonRow const& row, std::string const& text) const;
  Words checked_ids(JsonRow const& row, Tokens const& ids) const;
  void complete(JsonRow const& row, EncodedRow& encoded) const;

  ModelInputs const& inputs_;
  Tokenizer const& tokenizer_;
  DataSpec const& data_;
  DataOptions const& options_;
  std::string end_of_text_;
  mutable std::mutex chat_mutex_;
  mutable std::optional<ChatFormat> chat_;  // only data with messages needs one
};

}  // namespace keel
