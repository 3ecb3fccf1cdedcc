#pragma once

#include <filesystem>
#include <string>

namespace keel {

enum class FileFormat { text, json, csv, tsv, parquet, array, conll };

/// The extension in lower case, with its dot.
std::string ending_of(std::filesystem::path const& file);
bool is_packed_name(std::filesystem::path const& file);

/// Goes by the extension, in any letter case, and by the one before that of a packed file.
FileFormat format_of(std::filesystem::path const& file);

}  // namespace keel
