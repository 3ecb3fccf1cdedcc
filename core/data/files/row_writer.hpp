#pragma once

#include <filesystem>
#include <keel/value.hpp>
#include <optional>
#include <string>
#include <vector>

namespace keel {

/// Spells rows as CSV or TSV if a file's name ends so, and else as JSON Lines. In a table, no text
/// can become a spreadsheet's formula.
class RowWriter {
 public:
  /// Refuses a name that promises another format.
  explicit RowWriter(std::filesystem::path const& file);

  bool is_table() const { return separator_.has_value(); }
  /// Empty for JSON Lines.
  std::string header(std::vector<std::string> columns);
  /// A table takes of this map the header's columns.
  std::string line(Value const& row) const;

 private:
  std::string table_line(Value::List const& cells) const;

  std::optional<char> separator_;
  std::vector<std::string> columns_;
};

}  // namespace keel
