#include <fmt/core.h>

#include <array>
#include <utility>

#include "base/checksum.hpp"
#include "base/ordered_jobs.hpp"
#include "data/files/row_reader.hpp"
#include "data/rows/row_encoder.hpp"
#include "data/sources/corpus_cache.hpp"
#include "data/sources/sources.hpp"

namespace keel {
namespace {

/// Each run ends with the first row of the next, and the last with the very first.
void for_each_run_of_rows(Paths const& files,
                          std::function<void(std::vector<RawRow>)> const& visit) {
  std::optional<RawRow> first;
  std::vector<RawRow> run;
  for (auto const& file : files) {
    if (kind_of(file) != FileKind::rows) {
      throw InputError(
          {file.string()},
          "is a stream of tokens, and cannot be joined to rows that are one example each. To mix "
          "them, write [{path: FILE, weight: 1}, ...].");
    }
    auto const reader = open_rows(file);
    for (auto rows = next_rows(*reader); !rows.empty(); rows = next_rows(*reader)) {
      if (!first) first = rows.front();
      std::ranges::move(rows, std::back_inserter(run));
      visit(std::exchange(run, {run.back()}));
    }
  }
  if (first) visit({run.front(), *first});
}

/// Rows that are one example each. For each input the corpus has a length, or -1, and values.
/// After the last example comes a text on the rows that were left out.
class RowExamples : public WholeExamples {
 public:
  RowExamples(Paths const& files, SourceContext const& context)
      : corpus_(read(files, context)), files_(files.begin(), files.end()) {
    digest = corpus_.facts.digest;
    facts = corpus_.facts.rows;
    has_documents = facts.packed_rows > 0;
    auto const end = corpus_.starts.at<std::int64_t>(corpus_.starts.count<std::int64_t>() - 1) * 4;
    left_out.resize(corpus_.words.size() - end);
    if (!left_out.empty()) corpus_.words.read(end, left_out.data(), std::ssize(left_out));
    if (end > 0 || left_out.empty()) return;
    throw InputError({files_.front()},
                     "has no row that can be used: " + left_out.substr(0, left_out.size() - 1));
  }

  std::int64_t count() const override { return corpus_.starts.count<std::int64_t>() - 1; }

  Position longest_row() const override {
    auto rows_before = corpus_.facts.longest_row;
    for (auto const& file : files_) {
      auto const reader = open_rows(file);
      while (auto const row = reader->next()) {
        if (rows_before-- == 0) return row->where;
      }
    }
    return {};
  }

  Example example(std::int64_t index) const override {
    std::array<std::int64_t, 2> ends{};
    corpus_.starts.read(index * 8, ends.data(), sizeof ends);
    Words words(ends[1] - ends[0]);
    corpus_.words.read(ends[0] * 4, words.data(), std::ssize(words) * 4);
    Example example;
    for (auto at = words.begin(); at != words.end();) {
      auto const length = *at++;
      auto& input = example.emplace_back();
      if (length < 0) continue;
      input.emplace(at, at + length);
      at += length;
    }
    return example;
  }

 private:
  static Corpus read(Paths const& files, SourceContext const& context) {
    auto const& options = context.options;
    auto const settings_for = [&](ModelInputs const& inputs) {
      auto const classes = Value::list({options.classes.begin(), options.classes.end()});
      return fmt::format("rows {} {} {} {}{}", inputs.signature(), settings_of(context),
                         to_string(classes), options.text_objection.empty(), options.checked_by);
    };
    // Finding the longest row has left them all, and they serve any length that cuts none.
    CorpusRecipe recipe{.sources = files,
                        .settings = settings_for(without_length_limit(context.inputs)),
                        .build = {}};
    auto uncut = find_corpus(context.data.cache, recipe);
    if (uncut && uncut->facts.rows.longest <= context.inputs.document_length())
      return std::move(*uncut);

    RowEncoder const encoder(context);
    recipe.settings = settings_for(context.inputs);
    recipe.build = [&](Corpus& corpus) { build(files, encoder, corpus); };
    return obtain_corpus(context.data.cache, recipe);
  }

  static void build(Paths const& files, RowEncoder const& encoder, Corpus& corpus) {
    Checksum contents;
    RowTally tally;
    std::int64_t longest = 0;
    std::int64_t rows_read = 0;
    std::int64_t const first_start = 0;
    corpus.starts.append(&first_start, 8);
    using Encoded = std::vector<std::vector<EncodedRow>>;  // for each row
    OrderedJobs<Encoded> jobs([&](Encoded const& rows) {
      Words words;
      std::vector<std::int64_t> ends;
      for (auto const& examples : rows) {
        for (auto const& row : examples) {
          tally.add(row);
          if (!row.left_out.empty()) continue;
          for (auto const& input : row.example) {
            words.push_back(input ? static_cast<std::int32_t>(input->size()) : -1);
            if (input) words.insert(words.end(), input->begin(), input->end());
          }
          if (row.length > longest) corpus.facts.longest_row = rows_read;
          longest = std::max(longest, row.length);
          ends.push_back(corpus.words.size() / 4 + std::ssize(words));
        }
        ++rows_read;
      }
      contents.add(words.data(), words.size() * 4);
      corpus.words.append(words.data(), std::ssize(words) * 4);
      corpus.starts.append(ends.data(), std::ssize(ends) * 8);
    });
    for_each_run_of_rows(files, [&](std::vector<RawRow> rows) {
      jobs.add([&encoder, rows = std::move(rows)] {
        Encoded encoded;
        for (std::size_t i = 0; i + 1 < rows.size(); ++i)
          encoded.push_back(encoder.encode(rows[i], rows[i + 1]));
        return encoded;
      });
    });
    jobs.finish();
    auto const remarks = tally.left_out();
    corpus.words.append(remarks.data(), std::ssize(remarks));
    corpus.facts.digest = contents.value();
    corpus.facts.rows = tally.facts();
  }

  Corpus corpus_;
  std::vector<std::string> files_;
};

}  // namespace

std::shared_ptr<ExampleSource> open_row_examples(Paths const& files, SourceContext const& context) {
  return std::make_shared<RowExamples>(files, context);
}

}  // namespace keel
