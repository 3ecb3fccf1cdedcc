#pragma once

#include <filesystem>

namespace keel {

enum class FileFormat { text, json, csv, tsv, parquet, array };

/// Goes by the extension, in any letter case, and by the one before a .gz or .zst.
FileFormat format_of(std::filesystem::path const& file);

}  // namespace keel
