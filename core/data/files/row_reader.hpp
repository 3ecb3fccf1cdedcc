#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "data/files/text_reader.hpp"

namespace keel {

/// Yields each row of a file as the text of a JSON object, whatever the file's format.
class RowReader {
 public:
  virtual ~RowReader() = default;
  virtual std::optional<Passage> next() = 0;
};

/// For JSON, CSV, TSV or Parquet, by the file's extension.
std::unique_ptr<RowReader> open_rows(std::filesystem::path const& path);

/// The next rows, up to a size that makes a good job for one thread. None at the end.
std::vector<Passage> next_rows(RowReader& reader);

/// Refuses a row that has outgrown max_passage_bytes.
void check_row_size(std::size_t bytes, Position const& where);

void append_json_string(std::string& json, std::string_view text);

}  // namespace keel
