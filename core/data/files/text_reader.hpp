#pragma once

#include <keel/error.hpp>
#include <string>

#include "data/files/byte_reader.hpp"

namespace keel {

/// The longest row, or stretch of text with nowhere to cut, that is held in memory.
constexpr std::size_t max_passage_bytes = std::size_t{64} << 20;

/// Reads a text file block by block, as a clean one would read: unpacked, without its byte-order
/// mark, as UTF-8 if that mark says UTF-16, and with LF if every line ends in CRLF.
class TextReader {
 public:
  explicit TextReader(std::filesystem::path const& path);

  /// Appends the next block. Returns false at the end of the file.
  bool append_to(std::string& text);

 private:
  /// All of that but the line ends.
  class Decoder {
   public:
    explicit Decoder(std::filesystem::path const& path);
    bool append_to(std::string& text);

   private:
    std::string name_;
    ByteReader reader_;
    std::string bytes_;  // read, but not yet decoded
    std::int64_t offset_ = 0;
    std::shared_ptr<void> utf16_;  // iconv's converter; null for UTF-8
  };

  static bool all_lines_end_in_crlf(std::filesystem::path const& path);

  Decoder decoder_;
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
