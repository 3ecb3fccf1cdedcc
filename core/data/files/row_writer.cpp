#include "data/files/row_writer.hpp"

#include <csv.h>

#include <map>

#include "base/number.hpp"
#include "base/values.hpp"
#include "data/files/file_format.hpp"
#include "data/unicode.hpp"

namespace keel {
namespace {

bool could_be_formula(std::string_view text) {
  bool const is_negative_number = text.starts_with('-') && !parse_number(text).is_null() &&
                                  text.find('_') == std::string_view::npos;
  if (is_negative_number) return false;
  if (text.starts_with('\t') || text.starts_with('\r')) return true;
  text.remove_prefix(after_white_space(text));
  return !text.empty() && std::string_view("=+-@").find(text.front()) != std::string_view::npos;
}

std::string table_cell(Value const& value) {
  if (value.is_null()) return {};
  auto text = unquoted_text(value);
  if (is_number(value) || value.kind() == Value::Kind::boolean) return text;
  // After an apostrophe, a spreadsheet takes the rest as text.
  if (could_be_formula(text)) text.insert(0, "'");
  std::string cell(2 * text.size() + 2, '\0');
  cell.resize(csv_write(cell.data(), cell.size(), text.data(), text.size()));
  return cell;
}

}  // namespace

RowWriter::RowWriter(std::filesystem::path const& file) {
  auto const format = format_of(file);
  if (is_packed_name(file) || format == FileFormat::parquet || format == FileFormat::array ||
      ending_of(file).starts_with(".xls")) {
    throw InputError({file.string()}, "has to end in .jsonl, .csv or .tsv.");
  }
  if (format == FileFormat::csv) separator_ = ',';
  if (format == FileFormat::tsv) separator_ = '\t';
}

std::string RowWriter::header(std::vector<std::string> columns) {
  columns_ = std::move(columns);
  if (!is_table()) return {};
  return table_line({columns_.begin(), columns_.end()});
}

std::string RowWriter::line(Value const& row) const {
  if (!is_table()) return to_string(row) + "\n";
  std::map<std::string, Value> by_column(row.entries().begin(), row.entries().end());
  Value::List cells;
  for (auto const& column : columns_) cells.push_back(by_column[column]);
  return table_line(cells);
}

std::string RowWriter::table_line(Value::List const& cells) const {
  std::string text;
  for (auto const& cell : cells) {
    if (&cell != &cells.front()) text += separator_.value_or(',');
    text += table_cell(cell);
  }
  return text + "\n";
}

}  // namespace keel
