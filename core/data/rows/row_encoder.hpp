#pragma once

#include <mutex>

#include "data/chat.hpp"
#include "data/rows/row_form.hpp"
#include "data/rows/unused_fields.hpp"
#include "data/sources/example_source.hpp"

namespace keel {

struct EncodedRow {
  Example example;
  std::int64_t length = 0;  // before truncation; 0 if no input is a sequence
  std::int64_t cut_tokens = 0;
  std::optional<std::int64_t> counted_labels = {};  // unset if that is not yet known
  bool merged_prompt = false;  // alone, the prompt has other tokens than before its completion
  bool paired = false;         // it has a "text_pair"
  bool conversation = false;
  bool packed = false;  // with several documents
};

/// Turns the rows that are one example each into a model's inputs. Threads may share one.
class RowEncoder {
 public:
  explicit RowEncoder(SourceContext const& context);

  /// Refuses a row of which something would be lost, unless the inputs are for predicting. For
  /// that, a text without tokens gives a length of 0.
  EncodedRow encode(RawRow raw) const { return encode(DataRow(std::move(raw), data_.columns)); }
  EncodedRow encode(DataRow const& row) const;

 private:
  EncodedRow from_numbers(DataRow const& row) const;
  /// `tokenized` receives all the text that its tokens stand for.
  EncodedRow from_text(DataRow const& row, RowForm form, std::string& tokenized) const;
  EncodedRow from_labelled_text(DataRow const& row, std::string& tokenized) const;
  EncodedRow from_labelled_ids(DataRow const& row, LabelledTokens const& tokens) const;
  EncodedRow from_completion(DataRow const& row, std::string& tokenized) const;
  LabelledTokens conversation(DataRow const& row, RowForm form) const;
  Tokens encode_text(DataRow const& row, std::string const& text) const;
  Words checked_ids(DataRow const& row, Tokens const& ids) const;
  TokenSearch search_in_ids(DataRow const& row) const;
  void complete(DataRow const& row, EncodedRow& encoded) const;

  ModelInputs const& inputs_;
  Tokenizer const& tokenizer_;
  DataSpec const& data_;
  DataOptions const& options_;
  IgnoredFields ignored_;
  std::string end_of_text_;
  mutable std::mutex chat_mutex_;
  mutable std::optional<ChatFormat> chat_;  // only data with messages needs one
};

}  // namespace keel
