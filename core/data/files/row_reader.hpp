#pragma once

#include <filesystem>
#include <keel/data_row.hpp>
#include <memory>
#include <optional>
#include <vector>

namespace keel {

class RowReader {
 public:
  virtual ~RowReader() = default;
  virtual std::optional<RawRow> next() = 0;
};

/// What becomes of a table's row whose cells are all empty. An empty line is never a row.
enum class BlankRows { skip, keep };

/// For JSON, CSV, TSV or Parquet, by the file's extension.
std::unique_ptr<RowReader> open_rows(std::filesystem::path const& path,
                                     BlankRows blank = BlankRows::skip);

/// The next rows, up to a size that makes a good job for one thread. None at the end.
std::vector<RawRow> next_rows(RowReader& reader);

/// Refuses a row that has outgrown max_passage_bytes.
void check_row_size(std::size_t bytes, Position const& where);

}  // namespace keel
