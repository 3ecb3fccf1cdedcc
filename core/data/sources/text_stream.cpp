#include "data/sources/text_stream.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/stop_request.hpp"
#include "base/units.hpp"
#include "base/values.hpp"
#include "data/chat.hpp"
#include "data/files/file_format.hpp"
#include "data/files/json_row.hpp"
#include "data/files/row_reader.hpp"
#include "data/rows/conversation_rows.hpp"
#include "data/sources/ordered_jobs.hpp"
#include "data/tokenizer/settings.hpp"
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

/// What comes before a passage or a row in the stream.
enum class After { nothing, cut, open_document, ended_document };

class StreamEncoder {
 public:
  StreamEncoder(Tokenizer const& tokenizer, TextLayout const& layout, std::int64_t limit)
      : tokenizer_(tokenizer),
        columns_(layout.columns),
        limit_(limit),
        end_id_(tokenizer.special("eos")),
        end_text_(end_of_text(tokenizer)),
        frames_rows_(layout.frames_rows && layout.reading == Reading::current && end_id_) {}

  After after_row() const { return frames_rows_ ? After::ended_document : After::open_document; }

  Tokens passage(Passage const& passage, After after) const {
    if (!tokenizer_.takes_any_bytes()) check_utf8(passage);
    Tokens ids;
    try {
      if (after == After::open_document && end_id_) append(ids, {*end_id_});
      append(ids, after == After::cut ? tokenizer_.encode_after_cut(passage.text)
                                      : tokenizer_.encode(passage.text));
    } catch (InputError const& error) {
      throw InputError(faulty_line(passage), error.what());
    }
    return ids;
  }

  Tokens rows(std::vector<Passage> const& passages, After after) const {
    Tokens ids;
    for (auto const& passage : passages) {
      JsonRow const row(passage, columns_);
      auto text = row.text("text");
      bool const follows_open = std::exchange(after, after_row()) == After::open_document;
      if (follows_open && !end_id_) text.insert(0, "\n");
      if (frames_rows_ && !text.ends_with(end_text_)) text += end_text_;
      try {
        if (follows_open && end_id_) append(ids, {*end_id_});
        auto const own = tokenizer_.encode(text);
        append(ids, frames_rows_ ? tokenizer_.frame(own).ids : own);
      } catch (InputError const& error) {
        throw InputError(row.where(), error.what());
      }
    }
    return ids;
  }

 private:
  void append(Tokens& ids, Tokens const& more) const {
    ids.insert(ids.end(), more.begin(), more.end());
    check_vocabulary(more, tokenizer_, limit_);
  }

  Position faulty_line(Passage const& passage) const {
    auto where = passage.where;
    for (std::string_view rest = passage.text; !rest.empty(); ++where.line) {
      auto const line = rest.substr(0, std::min(rest.find('\n'), rest.size() - 1) + 1);
      try {
        Tokens ids;
        append(ids, tokenizer_.encode(line));
      } catch (InputError const&) {
        return where;
      }
      rest.remove_prefix(line.size());
    }
    return passage.where;
  }

  Tokenizer const& tokenizer_;
  Value columns_;
  std::int64_t limit_;
  std::optional<Token> end_id_;
  std::string end_text_;
  bool frames_rows_;
};

/// Calls `visit` with the texts that a model may see of a row.
void for_each_text(JsonRow const& row, std::function<void(std::string_view)> const& visit) {
  for (auto const* name : {"text", "text_pair", "prompt", "completion"}) {
    if (row.has(name)) visit(row.find(name)->text);
  }
  std::pair<char const*, RowForm> const forms[] = {{"messages", RowForm::messages},
                                                   {"completion", RowForm::completion},
                                                   {"conversations", RowForm::sharegpt},
                                                   {"instruction", RowForm::alpaca}};
  for (auto const& [field, form] : forms) {
    bool const yields_to_text = form > RowForm::text && row.has("text") && !row.is_mapped(field);
    if (!row.has(field) || yields_to_text || !is_conversation(row, form)) continue;
    visit(ChatFormat::own_characters);
    auto const fields = conversation_fields(row, form);
    for (auto const* list : {"messages", "prompt", "completion"}) {
      for (auto const& message : items_of(fields[list])) {
        if (message.kind() != Value::Kind::map) continue;
        visit(unquoted_text(message["role"]) + unquoted_text(message["content"]));
      }
    }
    return;
  }
}

}  // namespace

bool is_read_as_rows(std::filesystem::path const& file, Reading reading) {
  if (reading == Reading::first_release) return format_of(file) == FileFormat::json;
  return kind_of(file) == FileKind::rows;
}

std::string end_of_text(Tokenizer const& tokenizer) {
  auto const id = tokenizer.special("eos");
  if (!id) return {};
  auto const& named = tokenizer.settings().named_tokens;
  return named.contains("eos_token") ? named.at("eos_token") : tokenizer.decode(Tokens{*id});
}

void check_vocabulary(Tokens const& ids, Tokenizer const& tokenizer, std::int64_t limit) {
  auto const highest = std::max_element(ids.begin(), ids.end());
  if (highest == ids.end() || *highest < limit) return;
  throw InputError(fmt::format(
      "the tokenizer gives the id {}, but the model's vocabulary has only {}. Use the "
      "model's own tokenizer or, for added tokens, set model.with.vocab={}, which keeps "
      "the rows that there are.",
      *highest, limit, tokenizer.vocab_size()));
}

void tokenize_files(Paths const& files, Tokenizer const& tokenizer, TextLayout const& layout,
                    std::int64_t limit, std::function<void(Tokens const&)> const& consume) {
  StreamEncoder const encoder(tokenizer, layout, limit);
  OrderedJobs<Tokens> jobs(consume);
  auto after = After::nothing;
  for (auto const& file : files) {
    if (is_read_as_rows(file, layout.reading)) {
      auto const reader = open_rows(file);
      for (auto rows = next_rows(*reader); !rows.empty(); rows = next_rows(*reader)) {
        jobs.add([&encoder, rows, after] { return encoder.rows(rows, after); });
        after = encoder.after_row();
      }
      continue;
    }
    for_each_passage(
        file, [&](std::string_view text) { return tokenizer.last_safe_cut(text); },
        [&](Passage passage) {
          heed_stop_request();
          jobs.add([&encoder, text = std::move(passage), after] {
            return encoder.passage(text, after);
          });
          after = After::cut;
        });
    if (after == After::cut) after = After::open_document;
  }
  jobs.finish();
}

std::vector<char32_t> characters_in(Paths const& files, Value const& columns) {
  std::vector<bool> seen(0x110000);
  auto const mark = [&](std::string_view text) {
    for (std::size_t at = 0; at < text.size();) seen[next_character(text, at)] = true;
  };
  for (auto const& file : files) {
    if (kind_of(file) == FileKind::text) {
      for_each_passage(file, whole_characters, [&](Passage const& passage) {
        heed_stop_request();
        check_utf8(passage);
        mark(passage.text);
      });
    } else if (kind_of(file) == FileKind::rows) {
      mark("\n");
      auto const reader = open_rows(file);
      while (auto passage = reader->next())
        for_each_text(JsonRow(std::move(*passage), columns), mark);
    }
  }
  std::vector<char32_t> characters;
  for (char32_t character = 0; character < seen.size(); ++character) {
    if (seen[character]) characters.push_back(character);
  }
  return characters;
}

}  // namespace keel
