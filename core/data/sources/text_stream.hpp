#pragma once

#include <functional>

#include "data/data_options.hpp"
#include "data/files/data_files.hpp"
#include "data/rows/field_names.hpp"
#include "data/tokenizer/tokenizer.hpp"

namespace keel {

struct TextLayout {
  Value columns = {};  // data.columns
  /// Whether each row ends with the end-of-text token and lies inside the tokenizer's template, as
  /// in TRL. A masked model's windows get that template instead.
  bool frames_rows = true;
  bool separates = true;  // false if nothing is to stand between documents
  /// Ends a document in plain text, which has no rows to say where they end.
  std::optional<Token> document_end = {};
  IgnoredFields ignored = {};
};

struct StreamPiece {
  Tokens ids;
  std::vector<std::int64_t> starts;  // of documents, among these ids or right after them
};

/// The text of the tokenizer's end-of-text token; empty if it has none.
std::string end_of_text(Tokenizer const& tokenizer);

/// The token that users put between documents. That is the eos_token, unless that only ends a
/// chat's turn and the tokenizer has a usual end-of-text token beside it.
std::optional<Token> document_end(Tokenizer const& tokenizer);

/// Throws an InputError without a position if an id is `limit` or more.
void check_vocabulary(Tokens const& ids, Tokenizer const& tokenizer, std::int64_t limit);

/// Tokenizes plain text files and {"text"} rows on all cores, and hands over the ids in order, a
/// part at a time. The end-of-text token stands between documents: between files and between rows.
/// A tokenizer that has none puts a newline between rows and nothing between files.
/// An id of `limit` or more is an InputError.
void tokenize_files(Paths const& files, Tokenizer const& tokenizer, TextLayout const& layout,
                    std::int64_t limit, std::function<void(StreamPiece const&)> const& consume);

/// The characters that the text and rows of these files use, in rising order.
std::vector<char32_t> characters_in(Paths const& files, Value const& columns);

}  // namespace keel
