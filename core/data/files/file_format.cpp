#include "data/files/file_format.hpp"

#include <cctype>
#include <map>
#include <string>

namespace keel {

FileFormat format_of(std::filesystem::path const& file) {
  static std::map<std::string, FileFormat> const formats = {
      {".jsonl", FileFormat::json}, {".json", FileFormat::json},      {".ndjson", FileFormat::json},
      {".csv", FileFormat::csv},    {".tsv", FileFormat::tsv},        {".npy", FileFormat::array},
      {".bin", FileFormat::array},  {".parquet", FileFormat::parquet}};
  auto extension = file.extension().string();
  for (char& letter : extension) letter = std::tolower(static_cast<unsigned char>(letter));
  for (auto const* packed : {".gz", ".gzip", ".zst", ".zstd"}) {
    if (extension == packed) return format_of(file.stem());
  }
  auto const found = formats.find(extension);
  return found == formats.end() ? FileFormat::text : found->second;
}

}  // namespace keel
