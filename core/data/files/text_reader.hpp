#pragma once

#include <keel/error.hpp>
#include <string>

#include "base/file.hpp"

namespace keel {

/// The longest row, or stretch of text with nowhere to cut, that is held in memory.
constexpr std::size_t max_passage_bytes = std::size_t{64} << 20;

/// Reads a text file block by block, as a clean one would read: without its byte-order mark, as
/// UTF-8 if that mark says UTF-16, and with LF if every line ends in CRLF.
class TextReader {
 public:
  explicit TextReader(std::filesystem::path const& path);

  /// Appends the next block. Returns false at the end of the file.
  bool append_to(std::string& text);

 private:
  enum class Encoding { utf8, utf16_little, utf16_big };
  bool append_decoded(std::string& text);
  bool all_lines_end_in_crlf();

  File file_;
  std::int64_t size_;
  std::int64_t offset_ = 0;
  Encoding encoding_ = Encoding::utf8;
  bool crlf_ = false;
  bool held_return_ = false;
};

/// Some text, and where in its file it starts.
struct Passage {
  std::string text;
  Position where;
};

/// Throws an InputError with the line of the first byte that is not UTF-8.
void check_utf8(Passage const& passage);

}  // namespace keel
