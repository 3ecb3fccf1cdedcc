#include <fmt/core.h>

#include <array>

#include "base/checksum.hpp"
#include "data/files/row_reader.hpp"
#include "data/rows/row_encoder.hpp"
#include "data/sources/corpus_cache.hpp"
#include "data/sources/ordered_jobs.hpp"
#include "data/sources/sources.hpp"

namespace keel {
namespace {

/// Rows that are one example each. For each input the corpus has a length, or -1, and values.
class RowExamples : public WholeExamples {
 public:
  RowExamples(Paths const& files, SourceContext const& context)
      : corpus_(read(files, context)), files_(files.begin(), files.end()) {
    digest = corpus_.facts.digest;
    facts = corpus_.facts.rows;
    has_documents = facts.packed_rows > 0;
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
      return fmt::format("rows {} {} {} {}", inputs.signature(), settings_of(context),
                         to_string(classes), options.text_objection.empty());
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
    std::int64_t const first_start = 0;
    corpus.starts.append(&first_start, 8);
    OrderedJobs<std::vector<EncodedRow>> jobs([&](std::vector<EncodedRow> const& rows) {
      Words words;
      std::vector<std::int64_t> ends;
      for (auto const& row : rows) {
        for (auto const& input : row.example) {
          words.push_back(input ? static_cast<std::int32_t>(input->size()) : -1);
          if (input) words.insert(words.end(), input->begin(), input->end());
        }
        if (row.length > longest) {
          longest = row.length;
          corpus.facts.longest_row = corpus.starts.count<std::int64_t>() - 1 + std::ssize(ends);
        }
        ends.push_back(corpus.words.size() / 4 + std::ssize(words));
        tally.add(row);
      }
      contents.add(words.data(), words.size() * 4);
      corpus.words.append(words.data(), std::ssize(words) * 4);
      corpus.starts.append(ends.data(), std::ssize(ends) * 8);
    });
    for (auto const& file : files) {
      if (kind_of(file) != FileKind::rows) {
        throw InputError(
            {file.string()},
            "is a stream of tokens, and cannot be joined to rows that are one example each. To mix "
            "them, write [{path: FILE, weight: 1}, ...].");
      }
      auto const reader = open_rows(file);
      for (auto rows = next_rows(*reader); !rows.empty(); rows = next_rows(*reader)) {
        jobs.add([&encoder, rows] {
          std::vector<EncodedRow> encoded;
          for (auto const& row : rows)
            std::ranges::move(encoder.encode(row), std::back_inserter(encoded));
          return encoded;
        });
      }
    }
    jobs.finish();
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
