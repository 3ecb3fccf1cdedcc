#include "data/files/row_reader.hpp"

#include <fmt/core.h>

#include "base/stop_request.hpp"
#include "base/units.hpp"
#include "data/files/conll_reader.hpp"
#include "data/files/file_format.hpp"
#include "data/files/json_reader.hpp"
#include "data/files/parquet_reader.hpp"
#include "data/files/table_reader.hpp"
#include "data/files/text_reader.hpp"

namespace keel {

std::unique_ptr<RowReader> open_rows(std::filesystem::path const& path, BlankRows blank) {
  switch (format_of(path)) {
    case FileFormat::csv:
    case FileFormat::tsv: return std::make_unique<TableReader>(path, blank);
    case FileFormat::parquet: return open_parquet(path);
    case FileFormat::conll: return open_conll(path);
    default: return std::make_unique<JsonReader>(path);
  }
}

std::vector<RawRow> next_rows(RowReader& reader) {
  heed_stop_request();
  std::vector<RawRow> rows;
  for (std::size_t bytes = 0; bytes < (128 << 10);) {
    auto row = reader.next();
    if (!row) break;
    bytes += row->bytes + row->fields.size() * sizeof(RowField);
    rows.push_back(std::move(*row));
  }
  return rows;
}

void check_row_size(std::size_t bytes, Position const& where) {
  if (bytes <= max_passage_bytes) return;
  throw InputError(where, fmt::format("this row is longer than {}. Split it into several.",
                                      format_bytes(max_passage_bytes)));
}

}  // namespace keel
