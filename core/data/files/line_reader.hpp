#pragma once

#include <optional>

#include "data/files/text_reader.hpp"

namespace keel {

/// Reads the lines of a text file, each of which may end in CR, LF or both.
class LineReader {
 public:
  explicit LineReader(std::filesystem::path const& path) : reader_(path), where_{path.string()} {}

  /// Without its end. Throws an InputError if it is too long, or not UTF-8.
  std::optional<Passage> next();

 private:
  TextReader reader_;
  Position where_;
  std::string buffer_;
  std::size_t at_ = 0;
  bool after_return_ = false;
};

}  // namespace keel
