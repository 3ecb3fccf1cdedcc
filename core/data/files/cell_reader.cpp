#include "data/files/cell_reader.hpp"

#include <csv.h>
#include <fmt/core.h>

#include <algorithm>
#include <new>

#include "data/files/file_format.hpp"
#include "data/files/row_reader.hpp"

namespace keel {
namespace {

constexpr unsigned char no_quote = 0xFF;  // UTF-8 never has this byte
constexpr auto quoting_advice =
    "A cell that starts with a quote has to end with one, and double those inside it.";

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

std::size_t CellRecord::width() const {
  auto count = cells.size();
  while (count > 0 && trimmed(cells[count - 1]).empty()) --count;
  return count;
}

bool CellRecord::is_blank() const { return width() == 0; }

void CellReader::FreeParser::operator()(csv_parser* parser) const {
  csv_free(parser);
  delete parser;
}

CellReader::CellReader(std::filesystem::path const& path, Quotes quotes)
    : reader_(path), line_{"", {path.string()}}, parser_(new csv_parser) {
  csv_init(parser_.get(), CSV_STRICT | CSV_REPALL_NL);
  csv_set_blk_size(parser_.get(), 1 << 16);
  csv_set_quote(parser_.get(), quotes == Quotes::enclose ? '"' : no_quote);
  csv_set_space_func(parser_.get(), [](unsigned char) { return 0; });
  reader_.append_to(buffer_);
  choose_separator(format_of(path) == FileFormat::tsv);
  csv_set_delim(parser_.get(), separator_);
}

void CellReader::choose_separator(bool tab_separated) {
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
  // Where the header has a space after each separator, so may the rows.
  if (count(separator_) > 0 && count_in_first_line(buffer_, {separator_, ' '}) == count(separator_))
    csv_set_space_func(parser_.get(), [](unsigned char byte) { return byte == ' ' ? 1 : 0; });
}

bool CellReader::read_line() {
  auto const has_more = [&] {
    while (at_ == buffer_.size()) {
      buffer_.clear();
      at_ = 0;
      if (!reader_.append_to(buffer_)) return false;
    }
    return true;
  };
  if (!has_more()) return false;
  auto& [text, where] = line_;
  text.clear();
  where.line = std::min(where.line + 1, 2'000'000'000);
  while (has_more() && !ends_line(buffer_[at_])) {
    auto const start = buffer_.begin() + at_;
    auto const end = std::find_if(start, buffer_.end(), ends_line);
    text.append(start, end);
    at_ += end - start;
    check_row_size(text.size(), where);
  }
  text += has_more() ? buffer_[at_++] : '\n';
  if (text.back() == '\r' && has_more() && buffer_[at_] == '\n') text += buffer_[at_++];
  check_utf8(line_);
  return true;
}

void CellReader::parse_line() {
  auto const add_cell = [](void* cell, std::size_t size, void* reader) {
    auto& cells = static_cast<CellReader*>(reader)->record_.cells;
    if (cells.size() <= max_columns) cells.emplace_back(static_cast<char const*>(cell), size);
  };
  auto const end_record = [](int, void* reader) {
    static_cast<CellReader*>(reader)->record_ended_ = true;
  };
  std::string_view rest = line_.text;
  auto const parse = [&](std::size_t bytes, int strictness) {
    csv_set_opts(parser_.get(), strictness | CSV_REPALL_NL);
    rest.remove_prefix(csv_parse(parser_.get(), rest.data(), bytes, add_cell, end_record, this));
  };
  for (parse(rest.size(), CSV_STRICT); !rest.empty(); parse(rest.size(), CSV_STRICT)) {
    if (csv_error(parser_.get()) != CSV_EPARSE) throw std::bad_alloc();
    if (parser_->quoted == 0) {
      parse(1, 0);  // a quote inside a bare cell can only be content
      continue;
    }
    rest.remove_prefix(rest.find_first_not_of(' '));
    if (rest.front() == separator_ || ends_line(rest.front())) continue;
    throw InputError(record_.where,
                     fmt::format("a cell goes on after its closing quote, in line {}. {}",
                                 line_.where.line, quoting_advice));
  }
}

CellRecord CellReader::parse_record() {
  record_ = {.where = line_.where};
  record_ended_ = false;
  for (parse_line(); !record_ended_; parse_line()) {
    record_.bytes += line_.text.size();
    check_row_size(record_.bytes, record_.where);
    if (read_line()) continue;
    throw InputError(record_.where, fmt::format("a quote is never closed. {}", quoting_advice));
  }
  record_.bytes += line_.text.size() - 1;
  record_.last_line = line_.where.line;
  check_row_size(record_.bytes, record_.where);
  if (record_.cells.size() > max_columns) {
    throw InputError(record_.where, fmt::format("this row has more than {} cells.", max_columns));
  }
  return std::move(record_);
}

std::optional<CellRecord> CellReader::next() {
  while (read_line()) {
    auto record = parse_record();
    bool const is_empty_line =
        record.cells.size() <= 1 && record.is_blank() && line_.text.find('"') == std::string::npos;
    if (!is_empty_line) return record;
  }
  return std::nullopt;
}

CellRecord CellReader::again_with_quotes() {
  csv_set_quote(parser_.get(), '"');
  return parse_record();
}

}  // namespace keel
