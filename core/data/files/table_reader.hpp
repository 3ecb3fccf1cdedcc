#pragma once

#include "data/files/cell_reader.hpp"
#include "data/files/row_reader.hpp"

namespace keel {

/// Yields the rows of a CSV or TSV file under the names in its header, with every cell a text.
class TableReader : public RowReader {
 public:
  TableReader(std::filesystem::path const& path, BlankRows blank);
  std::optional<RawRow> next() override;

 private:
  void read_header();
  std::optional<CellRecord> next_record();
  void check_for_stray_quotes(CellRecord const& record);
  bool repeats_header(CellRecord const& record) const;

  std::filesystem::path path_;
  BlankRows blank_;
  CellReader reader_;
  bool knows_quotes_ = false;  // up to the first cell that starts with one, it makes no difference
  bool trusts_quotes_ = false;
  std::vector<std::string> names_;  // up to the last column that has one
  int header_line_ = 1;
};

}  // namespace keel
