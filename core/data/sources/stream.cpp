#include <fmt/core.h>

#include <algorithm>

#include "base/checksum.hpp"
#include "data/sources/corpus_cache.hpp"
#include "data/sources/sources.hpp"
#include "data/sources/text_stream.hpp"

namespace keel {
namespace {

using Use = ModelInput::Use;

constexpr std::size_t max_open_files = 64;

/// Read as 16-bit ids, wider ones leave next to nothing in every second place. No text does that.
void check_bare_ids(Array const& array) {
  constexpr std::int64_t least_pairs = 8;
  constexpr double highest_upper_half = 3;  // of an id below 262,144
  auto const count = array.shape.size() == 1 ? array.shape[0] : 0;
  bool const is_bare =
      array.offset == 0 && array.type.bytes == 2 &&
      !std::filesystem::exists(std::filesystem::path(array.name).replace_extension(".idx"));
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

/// Text and token files, end to end, cut into windows.
class Stream : public ExampleSource {
 public:
  Stream(Paths const& files, SourceContext const& context)
      : inputs_(context.inputs), tokenizer_(context.tokenizer), ids_(inputs_.find(Use::ids)) {
    if (!inputs_.is_language_model()) {
      throw InputError(
          {files[0].string()},
          "is a stream of tokens, which feeds only language models. Give this model rows "
          "of JSON Lines, or {INPUT: FILE.npy, ...}.");
    }
    for (auto const& input : inputs_.all) {
      if (input.use == Use::ids || !inputs_.required(input)) continue;
      throw InputError({files[0].string()},
                       fmt::format("is a stream of tokens, which never fills the model's input "
                                   "'{}'. Give rows of JSON Lines that have it, or {{INPUT: "
                                   "FILE.npy, ...}}.",
                                   input.name));
    }
    // A causal window shares its last token with the next; a masked one gets [CLS] and [SEP].
    stride_ = inputs_.seq - (causal() ? 0 : std::ssize(tokenizer_.frame({}).ids));
    if (stride_ < 1)
      throw InputError("data.seq_len leaves no room beside the special tokens. Raise it.");
    if (context.options.documents) part_documents(files[0]);
    auto const is_array = [](auto const& file) { return kind_of(file) == FileKind::array; };
    for (auto file = files.begin(); file != files.end();) {
      if (is_array(*file)) {
        add_tokens(*file++, context);
        continue;
      }
      auto const end = std::find_if(file, files.end(), is_array);
      add_text({file, end}, context);
      file = end;
    }
  }

  std::int64_t items() const override { return starts_.back(); }

  std::int64_t examples_in(ItemRange range) const override {
    return range.size() < window() ? 0 : (range.size() - window()) / stride_ + 1;
  }

  std::string shortage(ItemRange range) const override {
    return fmt::format("{} tokens, and one window of data.seq_len {} takes {}", range.size(),
                       inputs_.seq, window());
  }

  std::string lengths() const override {
    return fmt::format("a stream of {} tokens, in {} windows of {}", items(),
                       examples_in({0, items()}), inputs_.seq);
  }

  Example example(ItemRange range, std::int64_t index) const override {
    Words ids;
    auto at = range.begin + index * stride_;
    auto const end = at + window();
    for (auto part = std::upper_bound(starts_.begin(), starts_.end(), at) - starts_.begin() - 1;
         at < end; ++part) {
      auto const count = std::min(end, starts_[part + 1]) - at;
      append_words(parts_[part], at - starts_[part], count, inputs_.all[ids_], ids);
      at += count;
    }
    Example example(inputs_.all.size());
    example[ids_] = causal() ? std::move(ids) : tokenizer_.frame(ids).ids;
    if (has_documents) add_document_starts(example);
    return example;
  }

 private:
  bool causal() const { return inputs_.task == Task::causal_lm; }
  std::int64_t window() const { return stride_ + (causal() ? 1 : 0); }

  void part_documents(std::filesystem::path const& file) {
    has_documents = true;
    if (causal() && tokenizer_.special("eos")) return;
    throw InputError({file.string()},
                     causal() ? "data.documents ends a document at each end-of-text token, but the "
                                "tokenizer has none. Set data.tokenizer."
                              : "data.documents is for causal models. Leave it out.");
  }

  void add_document_starts(Example& example) const {
    auto labels = example[ids_].value_or(Words());
    auto const end = tokenizer_.special("eos");
    Words starts;
    for (auto at = std::ssize(labels) - 1; at > 0; --at) {
      if (labels[at - 1] != end) continue;
      labels[at] = ignored_label;
      if (at < inputs_.seq) starts.push_back(static_cast<std::int32_t>(at));
    }
    if (int const index = inputs_.derived_labels(); index >= 0) example[index] = std::move(labels);
    example.emplace_back(Words(starts.rbegin(), starts.rend()));
  }

  void add(Array part, std::uint64_t part_digest) {
    digest = combined(digest, part_digest);
    starts_.push_back(starts_.back() + part.shape[0]);
    parts_.push_back(std::move(part));
  }

  void add_tokens(std::filesystem::path const& file, SourceContext const& context) {
    auto const& data = context.data;
    auto array = open_array(file);
    if (context.options.is_current()) check_bare_ids(array);
    if (array.shape.size() != 1) {
      throw InputError(
          {array.name},
          fmt::format("has the shape {}, but a stream of tokens has one dimension. If its rows "
                      "are examples, write {{{}: FILE}}.",
                      to_string(array.shape), inputs_.all[ids_].name));
    }
    auto const checked = check_array(array, inputs_.all[ids_], data);
    if (parts_.size() >= max_open_files) array.blob.close();
    add(std::move(array), checked);
  }

  void add_text(Paths const& files, SourceContext const& context) {
    auto const& data = context.data;
    auto const& options = context.options;
    if (!options.text_objection.empty())
      throw InputError({files[0].string()}, options.text_objection);
    TextLayout const layout{data.columns, options.reading, causal()};
    auto const limit = std::min(inputs_.all[ids_].limit.value_or(tokenizer_.vocab_size()),
                                tokenizer_.vocab_size());
    int const width = limit <= 1 << 8 ? 1 : limit <= 1 << 16 ? 2 : 4;
    auto const tokenize = [&](Corpus& corpus) {
      Checksum contents;
      tokenize_files(files, tokenizer_, layout, limit, [&](Tokens const& ids) {
        contents.add(ids.data(), ids.size() * sizeof(Token));
        auto const bytes = pack_ids(ids, width);
        corpus.words.append(bytes.data(), std::ssize(bytes));
      });
      corpus.facts.digest = contents.value();
    };
    auto corpus = obtain_corpus(
        data.cache,
        {.sources = files,
         .settings = fmt::format("stream {} {} {} {} {}", limit, settings_of(tokenizer_),
                                 to_string(data.columns), options.is_current(), causal()),
         .build = tokenize});
    auto const count = corpus.words.size() / width;
    add({files[0].string(), std::move(corpus.words), 0, {'u', width}, {count}},
        corpus.facts.digest);
  }

  ModelInputs inputs_;
  Tokenizer tokenizer_;
  int ids_;
  std::int64_t stride_ = 0;
  std::vector<Array> parts_;
  std::vector<std::int64_t> starts_ = {0};
};

}  // namespace

std::unique_ptr<ExampleSource> open_stream(Paths const& files, SourceContext const& context) {
  return std::make_unique<Stream>(files, context);
}

}  // namespace keel
