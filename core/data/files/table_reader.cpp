#include "data/files/table_reader.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>
#include <utility>

#include "data/files/quoting.hpp"

namespace keel {

TableReader::TableReader(std::filesystem::path const& path, BlankRows blank)
    : path_(path), blank_(blank), reader_(path, Quotes::are_content) {
  read_header();
}

std::optional<CellRecord> TableReader::next_record() {
  auto record = reader_.next();
  auto const opens_quote = [](std::string const& cell) { return cell.starts_with('"'); };
  if (record && !knows_quotes_ && std::ranges::any_of(record->cells, opens_quote)) {
    knows_quotes_ = true;
    if (reader_.separator() != '\t' || quotes_in(path_) == Quotes::enclose)
      record = reader_.again_with_quotes();
  }
  if (record) check_for_stray_quotes(*record);
  return record;
}

/// Two stray quotes make valid CSV, in which all rows between them are one cell.
void TableReader::check_for_stray_quotes(CellRecord const& record) {
  bool const holds_whole_line = record.last_line - record.where.line > 1;
  if (!holds_whole_line || names_.size() < 2 || std::exchange(trusts_quotes_, true)) return;
  auto const doubles_quotes = [](std::string const& cell) { return cell.find('"') != cell.npos; };
  if (std::ranges::any_of(record.cells, doubles_quotes) || !has_one_row_a_line(path_)) return;
  throw InputError(
      record.where,
      fmt::format("quotes make one row of the lines up to {}, yet each of them has as many cells "
                  "as the header. If they are several rows, enclose the cells that have a quote, "
                  "and double it. If they are one, put the header's names in quotes too.",
                  record.last_line));
}

void TableReader::read_header() {
  auto header = next_record();
  while (header && header->is_blank()) header = next_record();
  if (!header) return;
  header_line_ = header->where.line;
  header->cells.resize(header->width());
  std::set<std::string> seen;
  for (auto const& cell : header->cells) {
    auto const& name = names_.emplace_back(trimmed(cell));
    if (name.empty() || seen.insert(name).second) continue;
    throw InputError(header->where,
                     fmt::format("two columns are named \"{:.40}\". This line has to be the "
                                 "header, with another name for each column.",
                                 name));
  }
}

/// Files that were concatenated keep their headers. In a single column, it may be a text.
bool TableReader::repeats_header(CellRecord const& record) const {
  return names_.size() > 1 && record.fits(names_.size()) &&
         std::equal(names_.begin(), names_.end(), record.cells.begin(),
                    [](auto const& name, auto const& cell) { return name == trimmed(cell); });
}

std::optional<RawRow> TableReader::next() {
  auto record = next_record();
  while (record && (record->is_blank() ? blank_ == BlankRows::skip : repeats_header(*record))) {
    record = next_record();
  }
  if (!record) return std::nullopt;
  if (record->is_blank()) record->cells.resize(names_.size());
  if (!record->fits(names_.size())) {
    throw InputError(
        record->where,
        fmt::format("this row has {} cells, but the header in line {} names {}. Remove any "
                    "title above the header, and quote a cell that holds a separator or a "
                    "line break.",
                    record->cells.size(), header_line_, names_.size()));
  }
  RawRow row{.where = record->where, .bytes = record->bytes, .in_table = true};
  for (std::size_t i = 0; i < names_.size(); ++i) {
    auto& cell = record->cells[i];
    if (names_[i].empty() && cell.empty()) continue;
    // Such as pandas' index.
    auto name = names_[i].empty() ? fmt::format("column {}", i + 1) : names_[i];
    row.fields.push_back({std::move(name), Value::Kind::text, std::move(cell)});
  }
  return row;
}

}  // namespace keel
