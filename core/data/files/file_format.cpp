#include "data/files/file_format.hpp"

#include <cctype>
#include <map>
#include <set>

namespace keel {

std::string ending_of(std::filesystem::path const& file) {
  auto extension = file.extension().string();
  for (char& letter : extension) letter = std::tolower(static_cast<unsigned char>(letter));
  return extension;
}

bool is_packed_name(std::filesystem::path const& file) {
  static std::set<std::string> const endings = {".gz", ".gzip", ".zst", ".zstd", ".xz", ".bz2"};
  return endings.contains(ending_of(file));
}

FileFormat format_of(std::filesystem::path const& file) {
  static std::map<std::string, FileFormat> const formats = {
      {".jsonl", FileFormat::json},  {".json", FileFormat::json},
      {".ndjson", FileFormat::json}, {".csv", FileFormat::csv},
      {".tsv", FileFormat::tsv},     {".npy", FileFormat::array},
      {".bin", FileFormat::array},   {".parquet", FileFormat::parquet},
      {".conll", FileFormat::conll}, {".iob", FileFormat::conll},
      {".bio", FileFormat::conll}};
  if (is_packed_name(file)) return format_of(file.stem());
  auto const found = formats.find(ending_of(file));
  return found == formats.end() ? FileFormat::text : found->second;
}

}  // namespace keel
