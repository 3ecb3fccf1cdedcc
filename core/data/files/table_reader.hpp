#pragma once

#include "data/files/row_reader.hpp"

namespace keel {

/// Yields the rows of a CSV or TSV file under the names in its header, with every cell a string.
class TableReader : public RowReader {
 public:
  explicit TableReader(std::filesystem::path const& path);
  std::optional<Passage> next() override;

 private:
  using Cells = std::vector<std::string>;

  bool has_more();
  char take();
  void choose_separator(bool tab_separated);
  void read_header();
  void read_quoted(std::string& cell);
  std::string read_cell();
  /// The next row that is not blank.
  std::optional<Cells> read_cells();

  TextReader reader_;
  std::string buffer_;
  std::size_t at_ = 0;
  int line_ = 1;
  Position row_;  // where the current row starts
  std::size_t row_bytes_ = 0;
  char separator_ = ',';
  bool spaced_ = false;  // the header has a space after each separator, and so may the rows
  Cells header_;         // as it is written
  Cells names_;          // up to the last column that has one
  int header_line_ = 1;
};

/// Without the blanks that a cell picks up at its ends.
std::string trimmed(std::string_view cell);

}  // namespace keel
