#include "data/sources/text_stream.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/units.hpp"
#include "data/files/json_row.hpp"
#include "data/files/row_reader.hpp"
#include "data/sources/ordered_jobs.hpp"
#include "data/unicode.hpp"

namespace keel {
namespace {

void for_each_passage(std::filesystem::path const& file,
                      std::function<std::size_t(std::string_view)> const& last_cut,
                      std::function<void(Passage)> const& visit) {
  TextReader reader(file);
  Position where{file.string(), 1};
  std::string text;
  // Looking again only when the text has doubled keeps a long search for a cut linear.
  for (std::size_t searched = 0; reader.append_to(text);) {
    if (text.size() < 2 * searched) continue;
    auto const cut = last_cut(text);
    searched = cut == 0 ? text.size() : 0;
    if (searched > max_passage_bytes) {
      throw InputError(where,
                       fmt::format("from here on, the tokenizer finds no end of a word in {}. "
                                   "Split the text into rows of JSON Lines.",
                                   format_bytes(max_passage_bytes)));
    }
    if (cut == 0) continue;
    visit({text.substr(0, cut), where});
    where.line = std::min<std::int64_t>(
        where.line + std::count(text.begin(), text.begin() + cut, '\n'), 2'000'000'000);
    text.erase(0, cut);
  }
  if (!text.empty()) visit({std::move(text), where});
}

class StreamEncoder {
 public:
  StreamEncoder(Tokenizer const& tokenizer, std::int64_t limit)
      : tokenizer_(tokenizer), limit_(limit), end_of_text_(tokenizer.special("eos")) {}

  Tokens passage(Passage const& passage, bool starts_later_file) const {
    if (!tokenizer_.takes_any_bytes()) check_utf8(passage);
    Tokens ids;
    if (starts_later_file && end_of_text_) ids.push_back(*end_of_text_);
    try {
      append(ids, passage.text);
    } catch (InputError const& error) {
      throw InputError(faulty_line(passage), error.what());
    }
    return ids;
  }

  Tokens rows(std::vector<Passage> const& passages, bool first) const {
    Tokens ids;
    for (auto const& passage : passages) {
      auto const row = parse_row(passage);
      auto const& text = row.text("text");
      bool const later = !std::exchange(first, false);
      if (later && end_of_text_) ids.push_back(*end_of_text_);
      try {
        append(ids, later && !end_of_text_ ? "\n" + text : text);
      } catch (InputError const& error) {
        throw InputError(row.where, error.what());
      }
    }
    return ids;
  }

 private:
  void append(Tokens& ids, std::string_view text) const {
    auto const known = ids.empty() ? 0 : ids.size() - 1;  // all but the separator
    auto const more = tokenizer_.encode(text);
    ids.insert(ids.end(), more.begin(), more.end());
    auto const highest = std::max_element(ids.begin() + known, ids.end());
    if (highest == ids.end() || *highest < limit_) return;
    throw InputError(
        fmt::format("the tokenizer gives the id {}, but the model's vocabulary has only {}. "
                    "Use the model's own tokenizer, or a vocabulary of {}.",
                    *highest, limit_, tokenizer_.vocab_size()));
  }

  Position faulty_line(Passage const& passage) const {
    auto where = passage.where;
    for (std::string_view rest = passage.text; !rest.empty(); ++where.line) {
      auto const line = rest.substr(0, std::min(rest.find('\n'), rest.size() - 1) + 1);
      try {
        Tokens ids;
        append(ids, line);
      } catch (InputError const&) {
        return where;
      }
      rest.remove_prefix(line.size());
    }
    return passage.where;
  }

  Tokenizer const& tokenizer_;
  std::int64_t limit_;
  std::optional<Token> end_of_text_;
};

}  // namespace

void tokenize_files(Paths const& files, Tokenizer const& tokenizer, std::int64_t limit,
                    std::function<void(Tokens const&)> const& consume) {
  StreamEncoder const encoder(tokenizer, limit);
  OrderedJobs<Tokens> jobs(consume);
  bool first = true;
  for (auto const& file : files) {
    if (kind_of(file) == FileKind::rows) {
      RowReader reader(file);
      for (auto rows = next_rows(reader); !rows.empty(); rows = next_rows(reader)) {
        jobs.add([&encoder, rows, first] { return encoder.rows(rows, first); });
        first = false;
      }
      continue;
    }
    bool starts_later_file = !first;
    for_each_passage(
        file, [&](std::string_view text) { return tokenizer.last_safe_cut(text); },
        [&](Passage passage) {
          jobs.add([&encoder, text = std::move(passage), starts_later_file] {
            return encoder.passage(text, starts_later_file);
          });
          first = starts_later_file = false;
        });
  }
  jobs.finish();
}

std::vector<char32_t> characters_in(Paths const& files) {
  std::vector<bool> seen(0x110000);
  auto const mark = [&](std::string_view text) {
    for (std::size_t at = 0; at < text.size();) seen[next_character(text, at)] = true;
  };
  for (auto const& file : files) {
    if (kind_of(file) == FileKind::text) {
      for_each_passage(file, whole_characters, [&](Passage const& passage) {
        check_utf8(passage);
        mark(passage.text);
      });
    } else if (kind_of(file) == FileKind::rows) {
      mark("\n");
      RowReader reader(file);
      while (auto const passage = reader.next()) {
        auto const row = parse_row(*passage);
        for (auto const* name : {"text", "text_pair", "prompt", "completion"}) {
          if (row.has(name)) mark(row.fields.at(name).text);
        }
        if (!row.messages.empty()) mark(ChatFormat::own_characters);
        for (auto const& message : row.messages) mark(message.role + message.content);
      }
    }
  }
  std::vector<char32_t> characters;
  for (char32_t character = 0; character < seen.size(); ++character) {
    if (seen[character]) characters.push_back(character);
  }
  return characters;
}

}  // namespace keel
