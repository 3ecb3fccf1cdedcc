#pragma once

#include "data/files/row_reader.hpp"

namespace keel {

/// Loads the module that holds Apache Arrow, which is too large to link into every run. A row's
/// number, from 1, stands for its line.
std::unique_ptr<RowReader> open_parquet(std::filesystem::path const& path);

}  // namespace keel

/// The module's entry. The caller owns the result.
extern "C" [[gnu::visibility("default")]] keel::RowReader* keel_open_parquet(char const* path);
