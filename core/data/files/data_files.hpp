#pragma once

#include <filesystem>
#include <keel/value.hpp>
#include <vector>

namespace keel {

using Paths = std::vector<std::filesystem::path>;

enum class FileKind {
  text,
  rows,   // JSON, CSV, TSV or Parquet
  array,  // .npy or a token file
};

/// Goes by the extension.
FileKind kind_of(std::filesystem::path const& file);

/// The files that a path, a glob or a list of them names; a glob's in the order of their names.
/// A Megatron pair is named once, by its .bin. Refuses a format that Keel cannot unpack.
Paths find_data_files(Value const& names);

}  // namespace keel
