#include "data/example_source.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <keel/random.hpp>

#include "base/suggest.hpp"
#include "data/array_file.hpp"
#include "data/corpus_cache.hpp"
#include "data/ordered_jobs.hpp"
#include "data/row_encoder.hpp"
#include "data/text_stream.hpp"

namespace keel {
namespace {

using Use = ModelInput::Use;

constexpr std::size_t max_open_files = 64;

std::uint64_t combined(std::uint64_t digest, std::uint64_t next) {
  return RandomStream(digest, 0, 0).bits(next);
}

std::string settings_of(Tokenizer const& tokenizer) {
  Digest digest;
  for (auto const& file : tokenizer.files()) digest.add(file.second.data(), file.second.size());
  return fmt::format("tokenizer {:x}", digest.value());
}

void append_words(Array const& array, std::int64_t first, std::int64_t count,
                  ModelInput const& input, Words& words) {
  std::vector<double> values(count);
  array.read(first, values);
  for (double const value : values) {
    if (!input.accepts(value)) throw InputError({array.name}, "has changed since it was checked.");
    words.push_back(input.to_word(value));
  }
}

/// Checks every value, and returns their digest. For a large file the cache remembers it.
std::uint64_t check_array(Array const& array, ModelInput const& input, DataSpec const& data) {
  auto const check = [&](Corpus& corpus) {
    Digest digest;
    auto const count = elements(array.shape);
    std::vector<double> values;
    for (std::int64_t first = 0; first < count; first += std::ssize(values)) {
      values.resize(std::min<std::int64_t>(count - first, 1 << 16));
      array.read_stored(first, values);
      auto const bad = std::find_if(values.begin(), values.end(),
                                    [&](double value) { return !input.accepts(value); });
      if (bad != values.end()) {
        auto const at = first + (bad - values.begin());
        auto const place = array.shape.size() == 1 ? std::to_string(at) : array.describe_index(at);
        throw InputError({array.name},
                         fmt::format("the value at position {} {}.", place, input.objection(*bad)));
      }
      digest.add(values.data(), values.size() * sizeof(double));
    }
    corpus.facts.digest = digest.value();
  };
  auto const settings =
      fmt::format("check {} {} {} {}{}", input.integer, static_cast<int>(input.use),
                  input.limit.value_or(-1), array.type.kind, array.type.bytes);
  return obtain_corpus(data.cache, {{array.name}, settings, std::int64_t{64} << 20, check})
      .facts.digest;
}

/// Text and token files, end to end, cut into windows.
class Stream : public ExampleSource {
 public:
  Stream(Paths const& files, SourceContext const& context)
      : inputs_(context.inputs), tokenizer_(context.tokenizer), ids_(inputs_.find(Use::ids)) {
    auto const unfed = [&](auto const& input) {
      return input.use != Use::ids && inputs_.required(input);
    };
    if (!inputs_.is_language_model() ||
        std::any_of(inputs_.all.begin(), inputs_.all.end(), unfed)) {
      throw InputError(
          {files[0].string()},
          "is a stream of tokens, which feeds only language models. Give this model rows "
          "of JSON Lines, or {INPUT: FILE.npy, ...}.");
    }
    // A causal window shares its last token with the next; a masked one gets [CLS] and [SEP].
    stride_ = inputs_.seq - (causal() ? 0 : std::ssize(tokenizer_.frame({}).ids));
    if (stride_ < 1)
      throw InputError("data.seq_len leaves no room beside the special tokens. Raise it.");
    auto const is_array = [](auto const& file) { return kind_of(file) == FileKind::array; };
    for (auto file = files.begin(); file != files.end();) {
      if (is_array(*file)) {
        add_tokens(*file++, context.data);
        continue;
      }
      auto const end = std::find_if(file, files.end(), is_array);
      add_text({file, end}, context.data);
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
    return example;
  }

 private:
  bool causal() const { return inputs_.task == Task::causal_lm; }
  std::int64_t window() const { return stride_ + (causal() ? 1 : 0); }

  void add(Array part, std::uint64_t part_digest) {
    digest = combined(digest, part_digest);
    starts_.push_back(starts_.back() + part.shape[0]);
    parts_.push_back(std::move(part));
  }

  void add_tokens(std::filesystem::path const& file, DataSpec const& data) {
    auto array = open_array(file);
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

  void add_text(Paths const& files, DataSpec const& data) {
    auto const limit = std::min(inputs_.all[ids_].limit.value_or(tokenizer_.vocab_size()),
                                tokenizer_.vocab_size());
    int const width = limit <= 1 << 8 ? 1 : limit <= 1 << 16 ? 2 : 4;
    auto const tokenize = [&](Corpus& corpus) {
      Digest contents;
      tokenize_files(files, tokenizer_, limit, [&](Tokens const& ids) {
        contents.add(ids.data(), ids.size() * sizeof(Token));
        auto const bytes = pack_ids(ids, width);
        corpus.words.append(bytes.data(), std::ssize(bytes));
      });
      corpus.facts.digest = contents.value();
    };
    auto corpus = obtain_corpus(
        data.cache, {.sources = files,
                     .settings = fmt::format("stream {} {}", limit, settings_of(tokenizer_)),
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

/// JSON rows that are one example each. For each input the corpus has a length, or -1, and values.
class JsonExamples : public ExampleSource {
 public:
  JsonExamples(Paths const& files, RowEncoder const& encoder, SourceContext const& context) {
    auto const settings =
        fmt::format("rows {} {} {}", context.inputs.signature(),
                    to_string(context.data.chat_format), settings_of(context.tokenizer));
    corpus_ = obtain_corpus(context.data.cache,
                            {.sources = files, .settings = settings, .build = [&](Corpus& corpus) {
                               build(files, encoder, corpus);
                             }});
    digest = corpus_.facts.digest;
    truncated_rows = corpus_.facts.truncated_rows;
    rows_without_labels = corpus_.facts.rows_without_labels;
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
    Digest contents;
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
        corpus.facts.truncated_rows += row.truncated ? 1 : 0;
        corpus.facts.rows_without_labels += row.has_labels ? 0 : 1;
      }
      contents.add(words.data(), words.size() * 4);
      corpus.words.append(words.data(), std::ssize(words) * 4);
      corpus.starts.append(ends.data(), std::ssize(ends) * 8);
    });
    for (auto const& file : files) {
      if (kind_of(file) != FileKind::rows) {
        throw InputError(
            {file.string()},
            "is a stream of tokens, and cannot be mixed with rows that are one example each.");
      }
      RowReader reader(file);
      for (auto rows = next_rows(reader); !rows.empty(); rows = next_rows(reader)) {
        jobs.add([&encoder, rows] {
          std::vector<EncodedRow> encoded;
          for (auto const& row : rows) encoded.push_back(encoder.encode(parse_row(row)));
          return encoded;
        });
      }
    }
    jobs.finish();
    corpus.facts.digest = contents.value();
  }

  Corpus corpus_;
};

/// One .npy for each input, with the examples along the first dimension.
class ArrayExamples : public ExampleSource {
 public:
  ArrayExamples(Value const& files, SourceContext const& context) : inputs_(context.inputs) {
    std::vector<std::string> names;
    for (auto const& input : inputs_.all) names.push_back(input.name);
    for (auto const& [name, file] : files.entries()) {
      if (std::find(names.begin(), names.end(), name) != names.end()) continue;
      throw InputError(file.key_position(),
                       fmt::format("the model has no input '{}'.{}", name, suggest(name, names)));
    }
    for (auto const& input : inputs_.all) {
      auto const& file = files[input.name];
      if (file.is_null() && inputs_.required(input)) {
        throw InputError(files.position(),
                         fmt::format("no file is given for the model's input '{}'.", input.name));
      }
      arrays_.push_back(file.is_null() ? nullptr : open(file, input, context.data));
    }
  }

  std::int64_t items() const override { return count_; }

  Example example(ItemRange range, std::int64_t index) const override {
    Example example(arrays_.size());
    for (std::size_t i = 0; i < arrays_.size(); ++i) {
      if (!arrays_[i]) continue;
      auto const row = elements(arrays_[i]->shape) / count_;
      append_words(*arrays_[i], (range.begin + index) * row,
                   std::min(row, elements(inputs_.all[i].shape)), inputs_.all[i],
                   example[i].emplace());
    }
    return example;
  }

 private:
  std::unique_ptr<Array> open(Value const& file, ModelInput const& input, DataSpec const& data) {
    auto array = std::make_unique<Array>(open_array(file.text()));
    auto const fail = [&](std::string const& message) { throw InputError({array->name}, message); };
    Shape const row(array->shape.begin() + 1, array->shape.end());
    if (auto const misfit = inputs_.misfit(input, row); !misfit.empty()) {
      fail(fmt::format("each of its {} examples of {} {}.", array->shape[0], input.name, misfit));
    }
    if (count_ >= 0 && count_ != array->shape[0]) {
      fail(fmt::format("has {} examples, but the other inputs have {}.", array->shape[0], count_));
    }
    count_ = array->shape[0];
    if (input.sequence) {
      auto const length = elements(row) / input.width();
      if (length_ > 0 && length != length_) {
        fail(fmt::format("has {} positions, but the other inputs have {}.", length, length_));
      }
      length_ = length;
      if (length > inputs_.seq) truncated_rows = count_;
    }
    digest = combined(digest, check_array(*array, input, data));
    return array;
  }

  ModelInputs inputs_;
  std::vector<std::unique_ptr<Array>> arrays_;
  std::int64_t count_ = -1;
  std::int64_t length_ = 0;
};

/// Normal floats, and integers that are uniform over what each input takes.
class RandomExamples : public ExampleSource {
 public:
  RandomExamples(std::int64_t count, ModelInputs inputs, std::uint64_t seed)
      : count_(count), inputs_(std::move(inputs)), seed_(seed) {}

  std::int64_t items() const override { return count_; }

  Example example(ItemRange range, std::int64_t index) const override {
    Example example(inputs_.all.size());
    for (std::size_t i = 0; i < example.size(); ++i) {
      auto const& input = inputs_.all[i];
      if (!inputs_.required(input)) continue;
      RandomStream const random(seed_, range.begin + index, name_key("data." + input.name));
      bool const last_label = input.use == Use::ids && inputs_.task == Task::causal_lm;
      auto& words = example[i].emplace(elements(input.shape) + (last_label ? 1 : 0));
      for (std::size_t at = 0; at < words.size(); ++at) {
        words[at] = input.integer
                        ? static_cast<std::int32_t>(random.bits(at) % input.limit.value_or(2))
                        : input.to_word(random.normal(at));
      }
    }
    return example;
  }

 private:
  std::int64_t count_;
  ModelInputs inputs_;
  std::uint64_t seed_;
};

/// The first row decides whether the files are a stream or examples.
std::unique_ptr<ExampleSource> open_files(Paths const& files, SourceContext const& context) {
  RowEncoder const encoder(context.inputs, context.tokenizer, context.data.chat_format);
  for (auto const& file : files) {
    if (kind_of(file) != FileKind::rows) continue;
    auto const first = RowReader(file).next();
    if (!first) throw InputError({file.string()}, "has no rows.");
    if (encoder.form_of(parse_row(*first)) == RowEncoder::Form::text) break;
    return std::make_unique<JsonExamples>(files, encoder, context);
  }
  return std::make_unique<Stream>(files, context);
}

}  // namespace

std::unique_ptr<ExampleSource> open_source(Value const& named, SourceContext const& context,
                                           std::uint64_t seed) {
  if (named.kind() != Value::Kind::map) return open_files(find_data_files(named), context);
  auto const& random = named["random"];
  if (random.is_null() || random.kind() == Value::Kind::text) {
    return std::make_unique<ArrayExamples>(named, context);
  }
  if (random.integer() < 1 || named.entries().size() > 1) {
    throw InputError(random.position(), "write {random: N} alone, with N at least 1.");
  }
  return std::make_unique<RandomExamples>(random.integer(), context.inputs, seed);
}

}  // namespace keel
