#include "data/sources/token_stream.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/bisect.hpp"
#include "base/checksum.hpp"
#include "base/stop_request.hpp"
#include "data/sources/corpus_cache.hpp"
#include "data/sources/sources.hpp"

namespace keel {
namespace {

constexpr std::int64_t starts_in_block = 1 << 9;

/// Read as 16-bit ids, wider ones leave next to nothing in every second place. No text does that.
void check_bare_ids(Array const& array) {
  constexpr std::int64_t least_pairs = 8;
  constexpr double highest_upper_half = 3;  // of an id below 262,144
  auto const count = array.shape.size() == 1 ? array.shape[0] : 0;
  bool const is_bare = array.offset == 0 && array.type.bytes == 2 && array.index_file.empty();
  if (!is_bare || count % 2 != 0 || count < 2 * least_pairs) return;
  std::vector<double> values(std::min<std::int64_t>(count, 1 << 16));
  array.read(0, values);
  double highest[2] = {0, 0};
  for (std::size_t i = 0; i < values.size(); ++i)
    highest[i % 2] = std::max(highest[i % 2], values[i]);
  if (highest[1] > highest_upper_half || highest[0] <= 4 * highest[1]) return;
  throw InputError(
      {array.name},
      "has no header and no .idx, so it should hold 16-bit ids, but every second one "
      "is next to 0, as if they had 32 or 64 bits. Put its .idx beside it, or save the "
      "ids with numpy.save.");
}

/// Fills a corpus's `starts` from rising borders, and leaves empty documents out.
class BorderWriter {
 public:
  explicit BorderWriter(Corpus& corpus) : corpus_(corpus) {}

  void add(std::int64_t border) {
    if (border == last_) return;
    auto& longest = corpus_.facts.rows.longest;
    longest = std::max(longest, border - std::exchange(last_, border));
    pending_.push_back(border);
    if (std::ssize(pending_) == starts_in_block) flush();
  }

  void finish(std::int64_t tokens) {
    add(tokens);
    flush();
    corpus_.facts.borders_digest = digest_.value();
  }

 private:
  void flush() {
    digest_.add(pending_.data(), pending_.size() * 8);
    corpus_.starts.append(pending_.data(), std::ssize(pending_) * 8);
    pending_.clear();
  }

  Corpus& corpus_;
  std::vector<std::int64_t> pending_ = {0};
  std::int64_t last_ = 0;
  Checksum digest_;
};

void add_borders_after(Token end, Array const& array, BorderWriter& borders) {
  std::vector<double> ids;
  for (std::int64_t first = 0; first < array.shape[0]; first += std::ssize(ids)) {
    heed_stop_request();
    ids.resize(std::min<std::int64_t>(array.shape[0] - first, 1 << 16));
    array.read(first, ids);
    for (std::int64_t at = 0; at < std::ssize(ids); ++at) {
      if (ids[at] == end) borders.add(first + at + 1);
    }
  }
}

}  // namespace

std::int64_t small_if_few(std::int64_t items) { return items <= std::int64_t{1} << 22 ? 0 : -1; }

TokenStream::TokenStream(Paths const& files, SourceContext const& context, TextLayout const& layout,
                         bool finds_documents)
    : input_(context.inputs.all[context.inputs.find(ModelInput::Use::ids)]) {
  auto const is_array = [](auto const& file) { return kind_of(file) == FileKind::array; };
  for (auto file = files.begin(); file != files.end();) {
    if (is_array(*file)) {
      add_tokens(*file++, context, layout, finds_documents);
      continue;
    }
    auto const end = std::find_if(file, files.end(), is_array);
    add_text({file, end}, context, layout);
    file = end;
  }
}

std::int64_t TokenStream::Part::documents() const {
  if (ids.shape[0] == 0) return 0;
  return std::max<std::int64_t>(starts.count<std::int64_t>() - 1, 1);
}

void TokenStream::add(Array ids, std::uint64_t digest, Corpus documents) {
  auto const count = ids.shape[0];
  digest_ = combined(digest_, digest);
  settings_ = fmt::format("{:x}", checksum(fmt::format("{} {:x} {:x}", settings_, digest,
                                                       documents.facts.borders_digest)));
  longest_document_ = std::max(longest_document_,
                               documents.starts.size() > 0 ? documents.facts.rows.longest : count);
  Part part{std::move(ids), std::move(documents.starts)};
  part.end_token = (parts_.empty() ? 0 : tokens()) + count;
  part.end_document = (parts_.empty() ? 0 : this->documents()) + part.documents();
  parts_.push_back(std::move(part));
}

void TokenStream::add_tokens(std::filesystem::path const& file, SourceContext const& context,
                             TextLayout const& layout, bool finds_documents) {
  auto array = open_array(file);
  check_bare_ids(array);
  if (array.shape.size() != 1) {
    throw InputError(
        {array.name},
        fmt::format("has the shape {}, but a stream of tokens has one dimension. If its rows "
                    "are examples, write {{{}: FILE}}.",
                    to_string(array.shape), input_.name));
  }
  auto const digest = check_array(array, input_, context.data);
  bool const has_index = finds_documents && !array.index_file.empty();
  lists_documents_ &= has_index;
  if (!has_index && !layout.document_end) return add(std::move(array), digest, {});

  auto const find_borders = [&](Corpus& corpus) {
    BorderWriter borders(corpus);
    if (has_index) {
      for_each_document_start(array, [&](std::int64_t start) { borders.add(start); });
    } else {
      add_borders_after(layout.document_end.value_or(0), array, borders);
    }
    borders.finish(array.shape[0]);
  };
  auto const end = has_index ? -1 : layout.document_end.value_or(0);
  CorpusRecipe recipe{.sources = {},
                      .settings = fmt::format("borders {:x} {}", digest, end),
                      .small_bytes = small_if_few(array.shape[0]),
                      .build = find_borders};
  if (has_index) {
    recipe.sources = {array.index_file};
    recipe.small_bytes = CorpusRecipe().small_bytes;
  }
  auto documents = obtain_corpus(context.data.cache, recipe);
  add(std::move(array), digest, std::move(documents));
}

void TokenStream::add_text(Paths const& files, SourceContext const& context,
                           TextLayout const& layout) {
  auto const& tokenizer = context.tokenizer;
  if (auto const& objection = context.options.text_objection; !objection.empty())
    throw InputError({files[0].string()}, objection);
  lists_documents_ &= std::ranges::find(files, FileKind::text, kind_of) == files.end();
  auto const limit =
      std::min(input_.limit.value_or(tokenizer.vocab_size()), tokenizer.vocab_size());
  int const width = limit <= 1 << 8 ? 1 : limit <= 1 << 16 ? 2 : 4;
  auto const tokenize = [&](Corpus& corpus) {
    Checksum contents;
    BorderWriter borders(corpus);
    tokenize_files(files, tokenizer, layout, limit, [&](StreamPiece const& piece) {
      for (auto const start : piece.starts) borders.add(corpus.words.size() / width + start);
      contents.add(piece.ids.data(), piece.ids.size() * sizeof(Token));
      auto const bytes = pack_ids(piece.ids, width);
      corpus.words.append(bytes.data(), std::ssize(bytes));
    });
    borders.finish(corpus.words.size() / width);
    corpus.facts.digest = contents.value();
  };
  auto const settings =
      fmt::format("stream {} {} {} {} {}", limit, settings_of(context), layout.frames_rows,
                  layout.separates, layout.document_end.value_or(-1));
  auto corpus = obtain_corpus(context.data.cache,
                              {.sources = files, .settings = settings, .build = tokenize});
  auto const count = corpus.words.size() / width;
  auto const digest = corpus.facts.digest;
  Array ids{files[0].string(), std::exchange(corpus.words, {}), 0, {'u', width}, {count}};
  add(std::move(ids), digest, std::move(corpus));
}

std::vector<TokenStream::Part>::const_iterator TokenStream::part_with(std::int64_t token) const {
  return std::ranges::upper_bound(parts_, token, {}, &Part::end_token);
}

void TokenStream::append_ids(std::int64_t begin, std::int64_t end, Words& ids) const {
  for (auto part = part_with(begin); begin < end; ++part) {
    auto const count = std::min(end, part->end_token) - begin;
    append_words(part->ids, begin - (part->end_token - part->ids.shape[0]), count, input_, ids);
    begin += count;
  }
}

void TokenStream::for_each_document(std::int64_t begin, std::int64_t end,
                                    std::function<void(Document const&)> const& visit) const {
  for (auto part = part_with(begin); part != parts_.end() && begin < end; ++part) {
    auto const base = part->end_token - part->ids.shape[0];
    auto const count = part->documents();
    auto const first_index = part->end_document - count;
    if (count == 1) visit({first_index, base, part->end_token});
    auto const has_begun = [&](std::int64_t document) {
      return base + part->starts.at<std::int64_t>(document) <= begin;
    };
    std::vector<std::int64_t> starts;
    for (auto at = last_index_where(count, has_begun); count > 1 && at < count;) {
      starts.resize(std::min(count - at, starts_in_block) + 1);
      part->starts.read(at * 8, starts.data(), std::ssize(starts) * 8);
      for (std::size_t i = 0; i + 1 < starts.size(); ++i, ++at) {
        if (base + starts[i] >= end) return;
        visit({first_index + at, base + starts[i], base + starts[i + 1]});
      }
    }
    begin = part->end_token;
  }
}

}  // namespace keel
