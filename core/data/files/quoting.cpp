#include "data/files/quoting.hpp"

#include <algorithm>
#include <limits>

#include "base/stop_request.hpp"

namespace keel {
namespace {

constexpr int no_line = std::numeric_limits<int>::max();

std::optional<CellRecord> next_filled(CellReader& reader) {
  heed_stop_request();
  auto record = reader.next();
  while (record && record->is_blank()) record = reader.next();
  return record;
}

/// Where the first row starts that does not fit the header. Looks no further than `last_line`.
int first_misfit(std::filesystem::path const& path, Quotes quotes, int last_line = no_line) {
  CellReader reader(path, quotes);
  int line = 0;
  try {
    auto const header = next_filled(reader);
    for (auto record = header; record && line < last_line; record = next_filled(reader)) {
      if (!record->fits(header->width())) return record->where.line;
      line = record->last_line;
    }
  } catch (InputError const&) {
    return line + 1;
  }
  return no_line;
}

bool has_quote(std::string const& cell) { return cell.find('"') != std::string::npos; }

/// What the cells of a file that reads both ways tell of the program that wrote it.
class QuotingSigns {
 public:
  explicit QuotingSigns(std::size_t columns) : always_quoted_(columns, true) {}

  void add(std::size_t column, std::string const& written, std::string const& unquoted) {
    bool const has_comma = unquoted.find(',') != std::string::npos;
    if (written == unquoted) {
      always_quoted_[column] = false;
      unlike_a_writer_ |= has_quote(written);
      has_bare_comma_ |= has_comma;
    } else if (has_quote(unquoted)) {
      has_doubled_quote_ = true;
    } else {
      has_quoted_comma_ |= has_comma;
      unlike_a_writer_ |= !has_comma && !unquoted.empty();
    }
  }

  bool has_doubled_quote() const { return has_doubled_quote_; }

  /// A writer quotes whole columns, or else the cells that need it. Excel adds those with a comma.
  bool show_a_writer() const {
    if (has_doubled_quote_ || std::ranges::count(always_quoted_, true) > 0) return true;
    return !unlike_a_writer_ && !(has_quoted_comma_ && has_bare_comma_);
  }

 private:
  std::vector<bool> always_quoted_;
  bool has_doubled_quote_ = false;
  bool has_quoted_comma_ = false;
  bool has_bare_comma_ = false;
  bool unlike_a_writer_ = false;
};

/// For a file in which all rows fit either way.
Quotes quotes_by_signs(std::filesystem::path const& path) {
  CellReader plain(path, Quotes::are_content);
  CellReader quoted(path, Quotes::enclose);
  auto const header = next_filled(plain);
  if (!header || std::ranges::any_of(header->cells, has_quote)) return Quotes::enclose;
  next_filled(quoted);
  auto const columns = header->width();
  QuotingSigns signs(columns);
  std::optional<Position> joins_lines;
  auto line = plain.next();
  while (auto const record = next_filled(quoted)) {
    while (line && line->where.line < record->where.line) line = plain.next();
    if (record->last_line > record->where.line) {
      // Lines inside a cell would hardly all have the header's number of tabs.
      if (columns > 1) return Quotes::are_content;
      if (!joins_lines) joins_lines = record->where;
    }
    for (std::size_t i = 0; line && i < std::min(columns, line->cells.size()); ++i) {
      signs.add(i, line->cells[i], record->cells[i]);
    }
  }
  if (!joins_lines) return signs.show_a_writer() ? Quotes::enclose : Quotes::are_content;
  if (signs.has_doubled_quote()) return Quotes::enclose;
  throw InputError(*joins_lines,
                   "a quote opens here and closes in a later line, so these lines may be one row "
                   "or several. For one, put the header in quotes too; else write JSON Lines.");
}

}  // namespace

Quotes quotes_in(std::filesystem::path const& path) {
  int const plain = first_misfit(path, Quotes::are_content);
  // If neither fits, the one that gets further names the real fault.
  if (first_misfit(path, Quotes::enclose, plain) < plain) return Quotes::are_content;
  return plain == no_line ? quotes_by_signs(path) : Quotes::enclose;
}

bool has_one_row_a_line(std::filesystem::path const& path) {
  CellReader reader(path, Quotes::are_content);
  auto const header = next_filled(reader);
  return header && std::ranges::none_of(header->cells, has_quote) &&
         first_misfit(path, Quotes::are_content) == no_line;
}

}  // namespace keel
