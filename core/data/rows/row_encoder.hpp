#pragma once

#include <keel/data_row.hpp>
#include <mutex>

#include "data/chat.hpp"
#include "data/sources/example_source.hpp"

namespace keel {

struct EncodedRow {
  Example example;
  std::int64_t tokens = 0;  // before truncation; 0 if no input is a sequence
  std::int64_t length = 0;  // likewise, of the part that has to fit data.seq_len
  std::int64_t cut_tokens = 0;
  std::optional<std::int64_t> counted_labels = {};  // unset if that is not yet known
  bool merged_prompt = false;  // alone, the prompt has other tokens than before its completion
  bool paired = false;         // it has a second text
  bool conversation = false;
  bool packed = false;        // with several documents
  std::string left_out = {};  // if set, it is no example, and this says why
  Position where = {};        // of such a row
};

/// Has the objective turn rows into a model's inputs. Threads may share one.
class RowEncoder {
 public:
  explicit RowEncoder(SourceContext const& context);

  /// Refuses a row of which something would be lost, unless the inputs are for predicting. For
  /// that, a text without tokens gives a length of 0.
  std::vector<EncodedRow> encode(DataRow const& row, RawRow const* next = nullptr) const;
  std::vector<EncodedRow> encode(RawRow raw, RawRow const& next) const {
    return encode(DataRow(std::move(raw), context_.data.columns), &next);
  }

 private:
  class Builder;

  SourceContext context_;
  IgnoredFields ignored_;
  std::string end_of_text_;
  mutable std::mutex chat_mutex_;
  mutable std::optional<ChatFormat> chat_;  // only data with messages needs one
};

}  // namespace keel
