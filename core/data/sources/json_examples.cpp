#include <fmt/core.h>

#include "base/checksum.hpp"
#include "data/files/row_reader.hpp"
#include "data/rows/row_encoder.hpp"
#include "data/sources/corpus_cache.hpp"
#include "data/sources/ordered_jobs.hpp"
#include "data/sources/sources.hpp"

namespace keel {
namespace {

/// Rows that are one example each. For each input the corpus has a length, or -1, and values.
class JsonExamples : public ExampleSource {
 public:
  JsonExamples(Paths const& files, SourceContext const& context) {
    auto const& data = context.data;
    auto const& options = context.options;
    auto const choices =
        Value::list({data.chat_format, data.date, data.columns, options.is_current(),
                     options.text_objection.empty(),
                     Value::list({options.classes.begin(), options.classes.end()})});
    auto const settings = fmt::format("rows {} {} {}", context.inputs.signature(),
                                      to_string(choices), settings_of(context.tokenizer));
    RowEncoder const encoder(context);
    corpus_ = obtain_corpus(context.data.cache,
                            {.sources = files, .settings = settings, .build = [&](Corpus& corpus) {
                               build(files, encoder, corpus);
                             }});
    digest = corpus_.facts.digest;
    facts = corpus_.facts.rows;
    has_documents = facts.packed_rows > 0;
  }

  std::int64_t items() const override { return corpus_.starts.size() / 8 - 1; }

  Example example(ItemRange range, std::int64_t index) const override {
    ItemRange place;
    corpus_.starts.read((range.begin + index) * 8, &place, sizeof place);
    Words words(place.size());
    corpus_.words.read(place.begin * 4, words.data(), place.size() * 4);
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
  static void build(Paths const& files, RowEncoder const& encoder, Corpus& corpus) {
    Checksum contents;
    RowTally tally;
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
          for (auto const& row : rows) encoded.push_back(encoder.encode(row));
          return encoded;
        });
      }
    }
    jobs.finish();
    corpus.facts.digest = contents.value();
    corpus.facts.rows = tally.facts();
  }

  Corpus corpus_;
};

}  // namespace

std::unique_ptr<ExampleSource> open_json_examples(Paths const& files,
                                                  SourceContext const& context) {
  return std::make_unique<JsonExamples>(files, context);
}

}  // namespace keel
