#include "data/files/conll_reader.hpp"

#include <utility>

#include "data/files/text_reader.hpp"

namespace keel {
namespace {

class ConllReader : public RowReader {
 public:
  explicit ConllReader(std::filesystem::path const& path) : reader_(path), where_{path.string()} {}

  std::optional<RawRow> next() override {
    RawRow row;
    Value::List words;
    Value::List tags;
    while (auto const found = next_line()) {
      auto const& line = *found;
      bool const is_comment =
          words.empty() && line.starts_with("# ") && line.find(" = ") != std::string::npos;
      if (is_comment) continue;
      if (line.empty() || line.starts_with("-DOCSTART-")) {
        if (words.empty()) continue;
        break;
      }
      if (words.empty()) row.where = where_;
      check_row_size(row.bytes += line.size(), row.where);
      char const separator = line.find('\t') != std::string::npos ? '\t' : ' ';
      auto const end = line.find(separator);
      words.emplace_back(trimmed(line.substr(0, end)));
      if (end != std::string::npos)
        tags.emplace_back(trimmed(line.substr(line.rfind(separator) + 1)));
      if (!tags.empty() && tags.size() != words.size())
        throw InputError(
            where_, "only some words of this sentence have a tag. Write WORD TAG on each line.");
    }
    if (words.empty()) return std::nullopt;
    row.fields.push_back(
        {.column = "tokens", .kind = Value::Kind::list, .tree = Value::list(std::move(words))});
    if (!tags.empty())
      row.fields.push_back(
          {.column = "tags", .kind = Value::Kind::list, .tree = Value::list(std::move(tags))});
    return row;
  }

 private:
  std::optional<std::string> next_line() {
    auto end = buffer_.find_first_of("\r\n", at_);
    while (end == std::string::npos) {
      buffer_.erase(0, std::exchange(at_, 0));
      check_row_size(buffer_.size(), where_);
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
      return next_line();
    }
    if (where_.line < 2'000'000'000) ++where_.line;
    Passage line{buffer_.substr(at_, end - at_), where_};
    at_ = end + 1;
    check_utf8(line);
    return trimmed(line.text);
  }

  TextReader reader_;
  Position where_;
  std::string buffer_;
  std::size_t at_ = 0;
  bool after_return_ = false;  // a line ends in CR, LF or both
};

}  // namespace

std::unique_ptr<RowReader> open_conll(std::filesystem::path const& path) {
  return std::make_unique<ConllReader>(path);
}

}  // namespace keel
