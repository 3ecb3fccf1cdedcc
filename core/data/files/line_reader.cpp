#include "data/files/line_reader.hpp"

#include <utility>

#include "data/files/row_reader.hpp"

namespace keel {

std::optional<Passage> LineReader::next() {
  auto where = where_;
  if (where.line < 2'000'000'000) ++where.line;
  auto end = buffer_.find_first_of("\r\n", at_);
  while (end == std::string::npos) {
    buffer_.erase(0, std::exchange(at_, 0));
    check_row_size(buffer_.size(), where);
    auto const searched = buffer_.size();
    if (!reader_.append_to(buffer_)) {
      if (buffer_.empty()) return std::nullopt;
      buffer_ += '\n';
    }
    end = buffer_.find_first_of("\r\n", searched);
  }
  bool const ends_last_line = after_return_ && end == at_ && buffer_[end] == '\n';
  after_return_ = buffer_[end] == '\r';
  if (ends_last_line) {
    ++at_;
    return next();
  }
  where_.line = where.line;
  Passage line{buffer_.substr(at_, end - at_), std::move(where)};
  at_ = end + 1;
  check_utf8(line);
  return line;
}

}  // namespace keel
