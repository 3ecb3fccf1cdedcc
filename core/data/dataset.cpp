#include "data/dataset.hpp"

#include <fmt/core.h>
#include <malloc.h>

#include <cmath>

#include "base/values.hpp"
#include "data/collator.hpp"
#include "data/sample_order.hpp"
#include "data/sources/example_source.hpp"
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
    auto const index =
        order_.shuffle ? shuffled_sample(order_.seed, size(), position) : position % size();
    RandomStream const masks(order_.seed, order_.new_masks_each_epoch ? position : index,
                             name_key("data.masks"));
    return collator_.write(source_->example(range_, index), masks, rows);
  }

 private:
  std::shared_ptr<ExampleSource const> source_;
  ItemRange range_;
  Order order_;
  Collator collator_;
};

bool names_files(Value const& named) {
  return named.kind() == Value::Kind::text || named.kind() == Value::Kind::list;
}

std::int64_t items_before_split(std::int64_t items, Value const& fraction) {
  if (!(fraction.number() > 0 && fraction.number() < 1)) {
    throw InputError(fraction.position(), "as a fraction, data.valid has to lie between 0 and 1.");
  }
  // 0.07 × 100 is a hair above 7, and must not round up to 8.
  auto const held_out = std::ceil(static_cast<double>(items) * fraction.number() * (1 - 1e-12));
  return items - static_cast<std::int64_t>(held_out);
}

void add_notes(std::vector<std::string>& notes, char const* key, ExampleSource const& source,
               std::int64_t seq) {
  if (source.truncated_rows > 0) {
    notes.push_back(fmt::format("{}: {} of {} rows were truncated to data.seq_len, {} tokens.", key,
                                source.truncated_rows, source.items(), seq));
  }
  if (source.rows_without_labels > 0) {
    notes.push_back(fmt::format("{}: {} of {} rows have no label that counts{}.", key,
                                source.rows_without_labels, source.items(),
                                source.truncated_rows > 0 ? " within that length" : ""));
  }
}

Tokenizer characters_of(DataSpec const& data) {
  Paths files;
  for (auto const& named : {data.train, data.valid}) {
    if (!names_files(named)) continue;
    for (auto& file : find_data_files(named)) files.push_back(std::move(file));
  }
  auto const characters = characters_in(files);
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

Datasets open_datasets(DataSpec const& data, Tokenizer const& tokenizer, Graph const& graph,
                       std::uint64_t seed) {
  ModelInputs const inputs(graph);
  SourceContext const context{data, tokenizer, inputs};
  auto const dataset = [&](std::shared_ptr<ExampleSource const> const& source, ItemRange range,
                           bool training) -> std::unique_ptr<Dataset> {
    if (source->examples_in(range) == 0) {
      auto const& named = training ? data.train : data.valid;
      throw InputError(named.position(), fmt::format("data.{} ({}) has {}. Give it more data.",
                                                     training ? "train" : "valid", to_string(named),
                                                     source->shortage(range)));
    }
    return std::make_unique<SourceDataset>(source, range,
                                           Order{seed, training && data.shuffle, training},
                                           Collator(inputs, tokenizer));
  };

  Datasets sets;
  std::shared_ptr<ExampleSource const> const train = open_source(data.train, context, seed);
  auto const items = train->items();
  auto const split = is_number(data.valid) ? items_before_split(items, data.valid) : items;
  sets.train = dataset(train, {0, split}, true);
  sets.fingerprint = fmt::format("{:016x}-{}", train->digest, split);
  add_notes(sets.notes, "data.train", *train, inputs.seq);
  if (is_number(data.valid)) {
    sets.valid = dataset(train, {split, items}, false);
  } else if (!data.valid.is_null()) {
    std::shared_ptr<ExampleSource const> const valid = open_source(data.valid, context, ~seed);
    sets.valid = dataset(valid, {0, valid->items()}, false);
    add_notes(sets.notes, "data.valid", *valid, inputs.seq);
  }
#ifdef __GLIBC__
  malloc_trim(0);  // what tokenizing has freed would otherwise stay resident beside the plan
#endif
  return sets;
}

}  // namespace keel
