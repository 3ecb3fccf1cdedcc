#pragma once

#include "data/files/row_reader.hpp"

namespace keel {

/// A word on each line, with its tag in the last column, and an empty line after each sentence. A
/// row has "tokens", and "tags" if the file has several columns.
std::unique_ptr<RowReader> open_conll(std::filesystem::path const& path);

}  // namespace keel
