#include "data/dataset.hpp"

#include <fmt/core.h>
#include <malloc.h>

#include <cmath>

#include "base/values.hpp"
#include "data/collator.hpp"
#include "data/label_checks.hpp"
#include "data/rows/row_form.hpp"
#include "data/sample_order.hpp"
#include "data/sources/example_source.hpp"
#include "data/sources/mix.hpp"
#include "data/sources/sources.hpp"
#include "data/sources/text_stream.hpp"

namespace keel {
namespace {

struct Order {
  std::uint64_t seed = 0;
  bool shuffle = false;
  bool new_masks_each_epoch = false;
};

class SourceDataset : public Dataset {
 public:
  SourceDataset(std::shared_ptr<ExampleSource const> source, ItemRange range, Order order,
                Collator collator)
      : source_(std::move(source)), range_(range), order_(order), collator_(std::move(collator)) {}

  std::int64_t size() const override { return source_->examples_in(range_); }

  std::int64_t fill(std::int64_t position, Rows rows) const override {
    return collator_.write(stored(position), masks(position), rows);
  }

  Example example(std::int64_t position) const override {
    return collator_.labelled(stored(position), masks(position));
  }

  std::vector<std::int64_t> documents(std::int64_t position) const override {
    return collator_.documents(stored(position));
  }

 private:
  std::int64_t index_at(std::int64_t position) const {
    return order_.shuffle ? shuffled_sample(order_.seed, size(), position) : position % size();
  }

  Example stored(std::int64_t position) const {
    return source_->example(range_, index_at(position));
  }

  RandomStream masks(std::int64_t position) const {
    return RandomStream(order_.seed, order_.new_masks_each_epoch ? position : index_at(position),
                        name_key("data.masks"));
  }

  std::shared_ptr<ExampleSource const> source_;
  ItemRange range_;
  Order order_;
  Collator collator_;
};

std::int64_t items_before_split(std::int64_t items, Value const& fraction) {
  if (!(fraction.number() > 0 && fraction.number() < 1)) {
    throw InputError(fraction.position(), "as a fraction, data.valid has to lie between 0 and 1.");
  }
  // 0.07 × 100 is a hair above 7, and must not round up to 8.
  auto const held_out = std::ceil(static_cast<double>(items) * fraction.number() * (1 - 1e-12));
  return items - static_cast<std::int64_t>(held_out);
}

/// Opens data.train and data.valid, each of which is a mix of one part or more.
class Opener {
 public:
  Opener(SourceContext const& context, std::uint64_t seed)
      : context_(context), data_(context.data), seed_(seed) {}

  Datasets open() {
    open_train();
    if (is_number(data_.valid)) {
      auto warning =
          compare_classes(*sets_.train, *sets_.valid, context_.inputs, context_.options.classes);
      if (!warning.empty()) sets_.warnings.push_back(std::move(warning));
    } else if (!data_.valid.is_null()) {
      open_valid();
    }
    return std::move(sets_);
  }

 private:
  struct Part {
    std::string key;
    Value named;
    double weight = 1;
    std::uint64_t seed = 0;
    std::shared_ptr<ExampleSource const> source = nullptr;
  };
  using DatasetList = std::vector<std::unique_ptr<Dataset>>;

  std::vector<Part> open_parts(std::string const& key, Value const& named,
                               std::uint64_t random_seed) {
    std::vector<Part> parts;
    if (!is_mix(named)) parts.push_back({key, named, 1, seed_});
    for (auto const& part : is_mix(named) ? named.items() : Value::List()) {
      parts.push_back({fmt::format("{}.{}", key, parts.size()), part["path"],
                       part["weight"].number(),
                       parts.empty() ? seed_ : combined(seed_, parts.size())});
    }
    for (auto& part : parts) {
      part.source = open_source(part.named, context_, random_seed);
      report(part.key, *part.source);
    }
    return parts;
  }

  void report(std::string const& key, ExampleSource const& source) {
    auto const prefix = key + ": ";
    if (auto const lengths = source.lengths(); !lengths.empty()) {
      sets_.lengths.push_back(prefix + lengths + ".");
    }
    for (auto const& remark : remarks_on(source.facts, source.items(), context_.inputs.seq)) {
      sets_.notes.push_back(prefix + remark);
    }
    if (source.facts.unused_labels > 0) {
      sets_.warnings.push_back(
          prefix +
          "the rows have a \"label\", which a language model does not learn. To classify, "
          "use a model with a classifier's head, as with model.with.head=classifier.");
    }
    sets_.has_documents |= source.has_documents;
    sets_.has_conversations |= source.facts.conversations > 0;
  }

  std::unique_ptr<Dataset> dataset(Part const& part, ItemRange range, bool training) const {
    if (part.source->examples_in(range) == 0) {
      bool const held_out = !training && is_number(data_.valid);
      auto const& named = held_out ? data_.valid : part.named;
      throw InputError(
          named.position(),
          fmt::format("{} ({}) has {}. Give it more data.", held_out ? "data.valid" : part.key,
                      to_string(named), part.source->shortage(range)));
    }
    return std::make_unique<SourceDataset>(part.source, range,
                                           Order{part.seed, training && data_.shuffle, training},
                                           Collator(context_.inputs, context_.tokenizer));
  }

  void open_train() {
    DatasetList trained;
    DatasetList held_out;
    std::vector<double> weights;
    auto const parts = open_parts("data.train", data_.train, seed_);
    for (auto const& part : parts) {
      auto const items = part.source->items();
      auto const split = is_number(data_.valid) ? items_before_split(items, data_.valid) : items;
      trained.push_back(dataset(part, {0, split}, true));
      if (is_number(data_.valid)) held_out.push_back(dataset(part, {split, items}, false));
      if (!weights.empty())
        sets_.fingerprint += fmt::format(" + {} x ", part.weight / weights.front());
      sets_.fingerprint += fmt::format("{:016x}-{}", part.source->digest, split);
      sets_.longest_row = std::max(sets_.longest_row, part.source->facts.longest);
      weights.push_back(part.weight);
    }
    sets_.train = mix_datasets(std::move(trained), weights);
    if (!held_out.empty()) sets_.valid = join_datasets(std::move(held_out));
  }

  void open_valid() {
    DatasetList datasets;
    std::vector<double> weights;
    for (auto const& part : open_parts("data.valid", data_.valid, ~seed_)) {
      datasets.push_back(dataset(part, {0, part.source->items()}, false));
      weights.push_back(part.weight);
    }
    sets_.valid = mix_datasets(std::move(datasets), weights);
  }

  SourceContext const& context_;
  DataSpec const& data_;
  std::uint64_t seed_;
  Datasets sets_;
};

Paths all_files(DataSpec const& data) {
  auto files = files_named_by(data.train);
  for (auto& file : files_named_by(data.valid)) files.push_back(std::move(file));
  return files;
}

Tokenizer characters_of(DataSpec const& data) {
  auto const characters = characters_in(all_files(data), data.columns);
  if (characters.empty()) {
    throw InputError(data.tokenizer.position(),
                     "the tokenizer chars takes its characters from the data, which has no text.");
  }
  return Tokenizer::characters(characters);
}

}  // namespace

Tokenizer choose_tokenizer(DataSpec const& data, std::filesystem::path const& model_folder) {
  auto const name = data.tokenizer.is_null() ? "" : data.tokenizer.text();
  if (name == "bytes") return Tokenizer::bytes();
  if (!name.empty() && name != "chars") {
    if (std::filesystem::exists(name)) return Tokenizer::load(name);
    throw InputError(
        data.tokenizer.position(),
        fmt::format("the tokenizer {} does not exist. Use bytes, chars or a tokenizer.json.",
                    name));
  }
  if (!model_folder.empty() && std::filesystem::exists(model_folder / "tokenizer.json")) {
    // Trained weights know their own characters, whatever the new data holds.
    auto own = Tokenizer::load(model_folder);
    if (name.empty() || own.is_characters()) return own;
  }
  if (!name.empty()) return characters_of(data);
  for (auto const* other : {"vocab.json", "vocab.txt", "tokenizer.model"}) {
    if (model_folder.empty() || !std::filesystem::exists(model_folder / other)) continue;
    throw InputError({model_folder.string()},
                     fmt::format("has a {} but no tokenizer.json. Save its tokenizer again with "
                                 "Transformers, or set data.tokenizer.",
                                 other));
  }
  return Tokenizer::bytes();
}

bool has_ragged_examples(DataSpec const& data) {
  if (data.train.kind() == Value::Kind::map) return false;
  for (auto const& part : items_of(data.train)) {
    for (auto const& name : items_of(part.kind() == Value::Kind::map ? part["path"] : part)) {
      if (kind_of(name.text()) == FileKind::rows) return true;
    }
  }
  return false;
}

Datasets open_datasets(DataSpec const& data, Tokenizer const& tokenizer, Graph const& graph,
                       std::uint64_t seed, DataOptions const& options) {
  ModelInputs inputs(graph);
  inputs.labelled = options.labelled;
  if (!data.columns.is_null()) check_columns(data.columns, all_files(data), inputs);
  SourceContext const context{data, tokenizer, inputs, options};
  auto sets = Opener(context, seed).open();
  sets.reading = options.reading;
#ifdef __GLIBC__
  malloc_trim(0);  // what tokenizing has freed would otherwise stay resident beside the plan
#endif
  return sets;
}

}  // namespace keel
