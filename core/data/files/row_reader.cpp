#include "data/files/row_reader.hpp"

#include <fmt/core.h>

#include "base/stop_request.hpp"
#include "base/units.hpp"
#include "data/files/file_format.hpp"
#include "data/files/json_reader.hpp"
#include "data/files/parquet_reader.hpp"
#include "data/files/table_reader.hpp"

namespace keel {

std::unique_ptr<RowReader> open_rows(std::filesystem::path const& path) {
  switch (format_of(path)) {
    case FileFormat::csv:
    case FileFormat::tsv: return std::make_unique<TableReader>(path);
    case FileFormat::parquet: return open_parquet(path);
    default: return std::make_unique<JsonReader>(path);
  }
}

std::vector<Passage> next_rows(RowReader& reader) {
  heed_stop_request();
  std::vector<Passage> rows;
  for (std::size_t bytes = 0; bytes < (128 << 10);) {
    auto row = reader.next();
    if (!row) break;
    bytes += row->text.size();
    rows.push_back(std::move(*row));
  }
  return rows;
}

void check_row_size(std::size_t bytes, Position const& where) {
  if (bytes <= max_passage_bytes) return;
  throw InputError(where, fmt::format("this row is longer than {}. Split it into several.",
                                      format_bytes(max_passage_bytes)));
}

// Bytes that are not UTF-8 pass, so that the row's parser can name them.
void append_json_string(std::string& json, std::string_view text) {
  json += '"';
  for (char const byte : text) {
    if (static_cast<unsigned char>(byte) < ' ') {
      json += fmt::format("\\u{:04x}", static_cast<int>(byte));
      continue;
    }
    if (byte == '"' || byte == '\\') json += '\\';
    json += byte;
  }
  json += '"';
}

}  // namespace keel
