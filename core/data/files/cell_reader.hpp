#pragma once

#include <optional>
#include <vector>

#include "data/files/text_reader.hpp"

struct csv_parser;

namespace keel {

/// Whether a quote at the start of a cell encloses it, as in CSV, or is its first character.
enum class Quotes { enclose, are_content };

/// The cells of one line, or of several that quotes hold together.
struct CellRecord {
  std::vector<std::string> cells;
  Position where;
  int last_line = 0;
  std::size_t bytes = 0;

  bool is_blank() const;
  /// Cells up to the last that is not blank.
  std::size_t width() const;
  /// Whether it has that many cells, and any more are blank.
  bool fits(std::size_t columns) const { return cells.size() >= columns && width() <= columns; }
};

/// Splits a CSV or TSV file into cells, at the separator that its first line shows.
class CellReader {
 public:
  CellReader(std::filesystem::path const& path, Quotes quotes);

  /// Passes over empty lines.
  std::optional<CellRecord> next();
  /// The last record, which was read with quotes as content, once more. From there on they enclose.
  CellRecord again_with_quotes();

  char separator() const { return separator_; }

 private:
  struct FreeParser {
    void operator()(csv_parser* parser) const;
  };

  void choose_separator(bool tab_separated);
  bool read_line();
  void parse_line();
  CellRecord parse_record();

  TextReader reader_;
  std::string buffer_;
  std::size_t at_ = 0;
  Passage line_;  // with its end
  char separator_ = ',';
  std::unique_ptr<csv_parser, FreeParser> parser_;
  CellRecord record_;
  bool record_ended_ = false;
};

}  // namespace keel
