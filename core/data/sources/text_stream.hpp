#pragma once

#include <functional>

#include "data/data_options.hpp"
#include "data/files/data_files.hpp"
#include "data/tokenizer/tokenizer.hpp"

namespace keel {

struct TextLayout {
  Value columns = {};  // data.columns
  Reading reading = Reading::current;
  /// Whether each row ends with the end-of-text token and lies inside the tokenizer's template, as
  /// in TRL. A masked model's windows get that template instead.
  bool frames_rows = true;
};

bool is_read_as_rows(std::filesystem::path const& file, Reading reading);

/// The text of the tokenizer's end-of-text token; empty if it has none.
std::string end_of_text(Tokenizer const& tokenizer);

/// Throws an InputError without a position if an id is `limit` or more.
void check_vocabulary(Tokens const& ids, Tokenizer const& tokenizer, std::int64_t limit);

/// Tokenizes plain text files and {"text"} rows on all cores, and hands over the ids in order, a
/// part at a time. The end-of-text token stands between documents: between files and between rows.
/// A tokenizer that has none puts a newline between rows and nothing between files.
/// An id of `limit` or more is an InputError.
void tokenize_files(Paths const& files, Tokenizer const& tokenizer, TextLayout const& layout,
                    std::int64_t limit, std::function<void(Tokens const&)> const& consume);

/// The characters that the text and rows of these files use, in rising order.
std::vector<char32_t> characters_in(Paths const& files, Value const& columns);

}  // namespace keel
