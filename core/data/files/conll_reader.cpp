#include "data/files/conll_reader.hpp"

#include <utility>

#include "data/files/line_reader.hpp"

namespace keel {
namespace {

class ConllReader : public RowReader {
 public:
  explicit ConllReader(std::filesystem::path const& path) : lines_(path) {}

  std::optional<RawRow> next() override {
    RawRow row;
    Value::List words;
    Value::List tags;
    while (auto const found = lines_.next()) {
      auto const line = trimmed(found->text);
      bool const is_comment =
          words.empty() && line.starts_with("# ") && line.find(" = ") != std::string::npos;
      if (is_comment) continue;
      if (line.empty() || line.starts_with("-DOCSTART-")) {
        if (words.empty()) continue;
        break;
      }
      if (words.empty()) row.where = found->where;
      check_row_size(row.bytes += line.size(), row.where);
      char const separator = line.find('\t') != std::string::npos ? '\t' : ' ';
      auto const end = line.find(separator);
      words.emplace_back(trimmed(line.substr(0, end)));
      if (end != std::string::npos)
        tags.emplace_back(trimmed(line.substr(line.rfind(separator) + 1)));
      if (!tags.empty() && tags.size() != words.size())
        throw InputError(
            found->where,
            "only some words of this sentence have a tag. Write WORD TAG on each line.");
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
  LineReader lines_;
};

}  // namespace

std::unique_ptr<RowReader> open_conll(std::filesystem::path const& path) {
  return std::make_unique<ConllReader>(path);
}

}  // namespace keel
