#pragma once

#include <functional>

#include "data/files/data_files.hpp"
#include "data/tokenizer/tokenizer.hpp"

namespace keel {

/// Tokenizes plain text files and {"text"} rows on all cores, and hands over the ids in order, a
/// part at a time. The end-of-text token stands between documents: between files and between rows.
/// A tokenizer that has none puts a newline between rows and nothing between files.
/// An id of `limit` or more is an InputError.
void tokenize_files(Paths const& files, Tokenizer const& tokenizer, std::int64_t limit,
                    std::function<void(Tokens const&)> const& consume);

/// The characters that the text and rows of these files use, in rising order.
std::vector<char32_t> characters_in(Paths const& files);

}  // namespace keel
