#include "data/files/table_reader.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "data/files/file_format.hpp"

namespace keel {
namespace {

constexpr std::size_t max_columns = 1 << 14;

bool is_blank(std::string const& cell) { return trimmed(cell).empty(); }

bool ends_line(char byte) { return byte == '\n' || byte == '\r'; }

/// How often `part` stands outside quotes in the first line that is not empty.
int count_in_first_line(std::string_view text, std::string const& part) {
  text.remove_prefix(std::min(text.find_first_not_of("\r\n "), text.size()));
  int count = 0;
  bool quoted = false;
  for (; !text.empty(); text.remove_prefix(1)) {
    if (text.front() == '"') quoted = !quoted;
    if (quoted) continue;
    if (ends_line(text.front())) break;
    count += text.starts_with(part) ? 1 : 0;
  }
  return count;
}

}  // namespace

std::string trimmed(std::string_view cell) {
  for (auto before = cell.size() + 1; cell.size() < before;) {
    before = cell.size();
    for (std::string_view const blank : {" ", "\t", "\u00a0", "\ufeff"}) {
      if (cell.starts_with(blank)) cell.remove_prefix(blank.size());
      if (cell.ends_with(blank)) cell.remove_suffix(blank.size());
    }
  }
  return std::string(cell);
}

TableReader::TableReader(std::filesystem::path const& path)
    : reader_(path), row_{path.string(), 1} {
  if (has_more()) choose_separator(format_of(path) == FileFormat::tsv);
  read_header();
}

bool TableReader::has_more() {
  while (at_ == buffer_.size()) {
    check_row_size(row_bytes_, row_);
    buffer_.clear();
    at_ = 0;
    if (!reader_.append_to(buffer_)) return false;
  }
  return true;
}

char TableReader::take() {
  char const byte = buffer_[at_++];
  ++row_bytes_;
  bool const starts_line = byte == '\n' || (byte == '\r' && !(has_more() && buffer_[at_] == '\n'));
  if (starts_line && line_ < 2'000'000'000) ++line_;
  return byte;
}

void TableReader::choose_separator(bool tab_separated) {
  // Excel's own way to say it.
  if (buffer_.starts_with("sep=") && buffer_.size() > 5 && ends_line(buffer_[5])) {
    separator_ = buffer_[4];
    at_ = 5;
    return;
  }
  separator_ = tab_separated ? '\t' : ',';
  auto const count = [&](char byte) { return count_in_first_line(buffer_, {byte}); };
  if (tab_separated && count('\t') > 0) return;
  for (char const other : {'\t', ';', ',', '|'}) {
    if (count(other) > count(separator_)) separator_ = other;
  }
  spaced_ =
      count(separator_) > 0 && count_in_first_line(buffer_, {separator_, ' '}) == count(separator_);
}

void TableReader::read_header() {
  header_ = read_cells().value_or(Cells());
  header_line_ = row_.line;
  std::set<std::string> seen;
  for (auto const& cell : header_) {
    check_utf8({cell, row_});
    auto const& name = names_.emplace_back(trimmed(cell));
    if (name.empty() || seen.insert(name).second) continue;
    throw InputError(row_, fmt::format("two columns are named \"{:.40}\". This line has to be the "
                                       "header, with another name for each column.",
                                       name));
  }
  while (!names_.empty() && names_.back().empty()) names_.pop_back();
}

void TableReader::read_quoted(std::string& cell) {
  auto const* const advice =
      "A cell that starts with a quote has to end with one, and double those inside it.";
  take();
  while (true) {
    if (!has_more()) throw InputError(row_, fmt::format("a quote is never closed. {}", advice));
    char const byte = take();
    if (byte == '"' && !(has_more() && buffer_[at_] == '"')) break;
    cell += byte == '"' ? take() : byte;
  }
  while (has_more() && buffer_[at_] == ' ') take();
  if (!has_more() || buffer_[at_] == separator_ || ends_line(buffer_[at_])) return;
  throw InputError(
      row_, fmt::format("a cell goes on after its closing quote, in line {}. {}", line_, advice));
}

std::string TableReader::read_cell() {
  std::string cell;
  if (has_more() && buffer_[at_] == '"') read_quoted(cell);
  while (has_more() && buffer_[at_] != separator_ && !ends_line(buffer_[at_])) cell += take();
  return cell;
}

std::optional<TableReader::Cells> TableReader::read_cells() {
  while (has_more()) {
    row_.line = line_;
    row_bytes_ = 0;
    Cells cells;
    do {
      if (cells.size() == max_columns) {
        throw InputError(row_, fmt::format("this row has more than {} cells.", max_columns));
      }
      while (spaced_ && !cells.empty() && has_more() && buffer_[at_] == ' ') take();
      cells.push_back(read_cell());
    } while (has_more() && take() == separator_);
    if (!std::all_of(cells.begin(), cells.end(), is_blank)) return cells;
  }
  return std::nullopt;
}

std::optional<Passage> TableReader::next() {
  auto cells = read_cells();
  // Files that were concatenated keep their headers. In a single column, it may be a text.
  while (cells && cells->size() > 1 && *cells == header_) cells = read_cells();
  if (!cells) return std::nullopt;
  while (cells->size() > names_.size() && is_blank(cells->back())) cells->pop_back();
  if (cells->size() != names_.size()) {
    throw InputError(
        row_, fmt::format("this row has {} cells, but the header in line {} names {}. Remove any "
                          "title above the header, and quote a cell that holds a separator or a "
                          "line break.",
                          cells->size(), header_line_, names_.size()));
  }
  Passage row{"{", row_, true};
  for (std::size_t i = 0; i < names_.size(); ++i) {
    if (names_[i].empty()) continue;  // such as pandas' index
    if (row.text.size() > 1) row.text += ',';
    append_json_string(row.text, names_[i]);
    row.text += ':';
    append_json_string(row.text, (*cells)[i]);
  }
  row.text += '}';
  return row;
}

}  // namespace keel
