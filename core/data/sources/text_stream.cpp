#include "data/sources/text_stream.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/ordered_jobs.hpp"
#include "base/stop_request.hpp"
#include "base/units.hpp"
#include "base/values.hpp"
#include "data/files/file_format.hpp"
#include "data/files/row_reader.hpp"
#include "data/files/text_reader.hpp"
#include "data/rows/row_text.hpp"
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
    if (text.size() < 2 * searched && text.size() <= max_passage_bytes) continue;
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
        ignored_(layout.ignored),
        limit_(limit),
        end_id_(tokenizer.special("eos")),
        end_text_(end_of_text(tokenizer)),
        frames_rows_(layout.frames_rows && end_id_),
        separates_(layout.separates),
        document_end_(layout.document_end) {}

  After after_document() const { return separates_ ? After::open_document : After::ended_document; }
  After after_row() const { return frames_rows_ ? After::ended_document : after_document(); }

  StreamPiece passage(Passage const& passage, After after) const {
    if (!tokenizer_.takes_any_bytes()) check_utf8(passage);
    StreamPiece piece;
    auto& ids = piece.ids;
    try {
      if (after == After::open_document && end_id_) append(ids, {*end_id_});
      if (after != After::cut) piece.starts.push_back(std::ssize(ids));
      auto const first = std::ssize(ids);
      append(ids, after == After::cut ? tokenizer_.encode_after_cut(passage.text)
                                      : tokenizer_.encode(passage.text));
      for (auto at = first; document_end_ && at < std::ssize(ids); ++at) {
        if (ids[at] == document_end_) piece.starts.push_back(at + 1);
      }
    } catch (InputError const& error) {
      throw InputError(faulty_line(passage), error.what());
    }
    return piece;
  }

  StreamPiece rows(std::vector<RawRow> const& raw_rows, After after) const {
    StreamPiece piece;
    for (auto const& raw : raw_rows) {
      DataRow const row(raw, columns_);
      auto text = document_text(row, ignored_);
      try {
        add_row(std::move(text), std::exchange(after, after_row()) == After::open_document, piece);
      } catch (InputError const& error) {
        throw InputError(row.where(), error.what());
      }
    }
    return piece;
  }

 private:
  void add_row(std::string text, bool follows_open, StreamPiece& piece) const {
    bool const needs_newline = follows_open && !end_id_;
    if (needs_newline) text.insert(0, "\n");
    if (frames_rows_ && !text.ends_with(end_text_)) text += end_text_;
    if (follows_open && end_id_) append(piece.ids, {*end_id_});
    auto const own = tokenizer_.encode(text);
    // The newline ends the row before, unless it has merged with this one's text.
    bool const skips = needs_newline && !own.empty() && tokenizer_.decode({own.data(), 1}) == "\n";
    piece.starts.push_back(std::ssize(piece.ids) + (skips ? 1 : 0));
    append(piece.ids, frames_rows_ ? tokenizer_.frame(own).ids : own);
  }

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
  IgnoredFields ignored_;
  std::int64_t limit_;
  std::optional<Token> end_id_;
  std::string end_text_;
  bool frames_rows_;
  bool separates_;
  std::optional<Token> document_end_;
};

}  // namespace

std::string end_of_text(Tokenizer const& tokenizer) {
  auto const id = tokenizer.special("eos");
  if (!id) return {};
  auto const& named = tokenizer.settings().named_tokens;
  return named.contains("eos_token") ? named.at("eos_token") : tokenizer.decode(Tokens{*id});
}

std::optional<Token> document_end(Tokenizer const& tokenizer) {
  auto const eos = tokenizer.special("eos");
  auto usual = eos;
  for (auto const* name : {"</s>", "<eos>", "<|end_of_text|>", "<|endoftext|>"}) {
    auto const id = tokenizer.find(name);
    if (id && id == eos) return eos;
    if (id && tokenizer.is_special(*id)) usual = id;
  }
  return usual;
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
                    std::int64_t limit, std::function<void(StreamPiece const&)> const& consume) {
  StreamEncoder const encoder(tokenizer, layout, limit);
  OrderedJobs<StreamPiece> jobs(consume);
  auto after = After::nothing;
  for (auto const& file : files) {
    if (kind_of(file) == FileKind::rows) {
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
    if (after == After::cut) after = encoder.after_document();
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
      while (auto raw = reader->next()) for_each_text(DataRow(std::move(*raw), columns), mark);
    }
  }
  std::vector<char32_t> characters;
  for (char32_t character = 0; character < seen.size(); ++character) {
    if (seen[character]) characters.push_back(character);
  }
  return characters;
}

}  // namespace keel
