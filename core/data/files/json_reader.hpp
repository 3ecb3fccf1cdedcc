#pragma once

#include "data/files/row_reader.hpp"
#include "data/files/text_reader.hpp"

namespace keel {

/// Yields the rows of a JSON Lines file, of one JSON array, or of a run of indented objects.
class JsonReader : public RowReader {
 public:
  explicit JsonReader(std::filesystem::path const& path);
  std::optional<RawRow> next() override;

 private:
  enum class Layout { lines, array, objects };
  bool has(std::size_t ahead);
  void advance(std::size_t bytes);
  bool skip_blanks();
  std::size_t line_length();
  std::size_t value_length();
  bool enter_array_item();

  TextReader reader_;
  std::string buffer_;
  std::size_t at_ = 0;
  Position where_;
  Layout layout_ = Layout::lines;
  bool first_ = true;
};

}  // namespace keel
