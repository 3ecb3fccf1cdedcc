#pragma once

#include "data/files/cell_reader.hpp"

// Spreadsheets and pandas quote a TSV file's cells as in CSV. Scripts, and corpora such as GLUE,
// write them as they are. Only the whole file can show which it is.
namespace keel {

/// For a file whose cells are parted by tabs. Throws an InputError if it could be either.
Quotes quotes_in(std::filesystem::path const& path);

/// Whether each line alone has as many cells as the header, and the header has no quotes.
bool has_one_row_a_line(std::filesystem::path const& path);

}  // namespace keel
