#include "data/dataset.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <sstream>

#include "base/checksum.hpp"
#include "base/values.hpp"
#include "data/label_checks.hpp"
#include "data/reference_table.hpp"
#include "data/sources/cache_folder.hpp"
#include "data/sources/mix.hpp"
#include "data/sources/ordered_sets.hpp"
#include "data/sources/source_parts.hpp"
#include "data/sources/text_stream.hpp"

namespace keel {
namespace {

/// A mix may have thousands of parts, and each has its line.
void shorten(std::vector<std::string>& lines) {
  constexpr std::size_t most = 24;
  if (lines.size() <= most) return;
  auto const left_out = lines.size() - (most - 1);
  lines.erase(lines.begin() + most / 2, lines.end() - (most / 2 - 1));
  lines.insert(lines.begin() + most / 2, fmt::format("({} more such lines)", left_out));
  lines.shrink_to_fit();
}

std::string fingerprint_of(Examples const& examples) {
  return fmt::format("{:016x}-{}", examples.digest, examples.items());
}

/// Opens data.train and data.valid, each of which is a mix of one part or more.
class Opener {
 public:
  Opener(SourceContext const& context, std::uint64_t seed)
      : context_(context),
        data_(context.data),
        seed_(seed),
        sets_{.reference = std::make_shared<ReferenceTable>()},
        collator_(std::make_shared<Collator>(context.inputs, context.tokenizer, sets_.reference)) {}

  Datasets open() {
    auto const parts = find_parts(data_);
    check_data_columns(data_, parts, context_.inputs);
    open_train(parts.train);
    if (!parts.valid.empty()) open_valid(parts.valid);
    if (sets_.valid) sets_.valid_fingerprint = fmt::format("{:016x}", valid_digest_.value());
    if (is_number(data_.valid) && data_.holds_out_end) {
      auto warning =
          compare_classes(*sets_.train, *sets_.valid, context_.inputs, context_.options.classes);
      if (!warning.empty()) sets_.warnings.push_back(std::move(warning));
    }
    for (auto* lines : {&sets_.lengths, &sets_.notes, &sets_.warnings}) shorten(*lines);
    sets_.notes.insert(sets_.notes.begin(), parts.notes.begin(), parts.notes.end());
    return std::move(sets_);
  }

 private:
  std::shared_ptr<ExampleSource const> open_part(SourcePart const& part, std::uint64_t seed) {
    auto source = open_source(part.named, part.files, context_, seed);
    auto const prefix = (part.name.empty() ? part.key : "data.valid " + part.name) + ": ";
    if (auto const lengths = source->lengths(); !lengths.empty()) {
      sets_.lengths.push_back(prefix + lengths + ".");
    }
    for (auto const& remark :
         remarks_on(source->facts, source->count(), context_.inputs.document_length())) {
      sets_.notes.push_back(prefix + remark);
    }
    std::istringstream left_out(source->left_out);
    for (std::string line; std::getline(left_out, line);) sets_.notes.push_back(prefix + line);
    sets_.has_documents |= source->has_documents;
    sets_.has_conversations |= source->facts.conversations > 0;
    return source;
  }

  std::shared_ptr<Examples const> select(SourcePart const& part, ExampleSource const& source,
                                         Selection const& selection) const {
    auto examples = source.select(selection);
    if (examples->size() > 0) return examples;
    bool const held_out = selection.purpose == Selection::Purpose::held_out;
    auto const& named = held_out ? data_.valid : part.named;
    throw InputError(named.position(),
                     fmt::format("{} ({}) has{} {}. Give it more data.",
                                 held_out ? "data.valid" : part.key, to_string(named),
                                 selection.fraction > 0 && !held_out ? ", beside data.valid," : "",
                                 examples->shortage()));
  }

  std::shared_ptr<Dataset const> validate_on(std::shared_ptr<Examples const> examples,
                                             SourcePart const& part) {
    auto const seed = seed_of_part(seed_, part.number);
    auto const* const task = context_.inputs.task;
    bool const is_drawn = part.files.empty() || (task != nullptr && task->hide);
    auto const text =
        fmt::format("{} {} {} {};", part.name, fingerprint_of(*examples),
                    std::min(examples->stride(), examples->items()), is_drawn ? seed : 0);
    valid_digest_.add(text.data(), text.size());
    return validation_set(std::move(examples), collator_, seed);
  }

  void open_train(std::vector<SourcePart> const& parts) {
    auto const kept = training_selection(data_, seed_);
    auto held = kept;
    held.purpose = Selection::Purpose::held_out;
    std::vector<TrainingPart> trained;
    DatasetParts held_out;
    DatasetParts in_order;
    for (auto const& part : parts) {
      auto const source = open_part(part, seed_);
      auto const examples = select(part, *source, kept);
      in_order.push_back(validation_set(examples, collator_, seed_));
      if (held.fraction > 0) held_out.push_back(validate_on(select(part, *source, held), part));
      if (!trained.empty())
        sets_.fingerprint += fmt::format(" + {} x ", part.weight / parts.front().weight);
      sets_.fingerprint += fingerprint_of(*examples);
      sets_.has_pairs |= source->facts.paired_rows > 0;
      sets_.longest_row = std::max(sets_.longest_row, source->facts.longest);
      trained.push_back(
          {examples,
           {.paths = paths_in(part.named),
            .contents = fmt::format("{:016x}", source->digest),
            .fingerprint = fingerprint_of(*examples),
            .weight = part.weight,
            .counts_tokens = examples->counts_tokens(),
            .items = examples->items(),
            .examples = examples->size(),
            .stride = examples->stride(),
            .position = {
                .left = examples->size(), .grain = examples->stride(), .order = part.number}}});
    }
    sets_.train = training_set(std::move(trained), collator_, seed_, data_.shuffle);
    sets_.train_in_order = join_datasets(std::move(in_order));
    if (!held_out.empty()) sets_.valid = join_datasets(std::move(held_out));
  }

  void open_valid(std::vector<SourcePart> const& parts) {
    bool const has_names = !std::ranges::all_of(parts, &std::string::empty, &SourcePart::name);
    DatasetParts datasets;
    std::vector<double> weights;
    for (auto const& part : parts) {
      if (has_names && part.weight != 1) {
        throw InputError(part.named.position(),
                         fmt::format("{} has a weight, but where sets have names, each is scored "
                                     "whole. Leave the weights out.",
                                     part.key));
      }
      auto const source = open_part(part, ~seed_);
      datasets.push_back(validate_on(select(part, *source, {Selection::Purpose::valid}), part));
      if (!part.name.empty()) sets_.named_valid.push_back({part.name, datasets.back()});
      weights.push_back(part.weight / parts.front().weight);
    }
    valid_digest_.add(weights.data(), weights.size() * sizeof(double));
    sets_.valid =
        has_names ? join_datasets(std::move(datasets)) : mix_datasets(std::move(datasets), weights);
  }

  SourceContext const& context_;
  DataSpec const& data_;
  std::uint64_t seed_;
  Datasets sets_;
  std::shared_ptr<Collator const> collator_;
  Checksum valid_digest_;
};

bool names_rows(Value const& named) {
  if (named.kind() == Value::Kind::map) return false;
  return std::ranges::any_of(paths_in(named),
                             [](auto const& name) { return kind_of(name) == FileKind::rows; });
}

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

bool has_ragged_examples(DataSpec const& data) { return names_rows(data.train); }

bool has_text_rows(DataSpec const& data, ModelInputs const& inputs) {
  auto const is_text = [&](Value const& named) {
    return are_text_rows(files_named_by(named), data, inputs);
  };
  auto const has_such_a_part = [&](Value const& named) {
    if (!is_mix(named)) return is_text(named);
    return std::ranges::any_of(named.items(),
                               [&](auto const& part) { return is_text(part["path"]); });
  };
  try {
    return inputs.takes_streams() && (has_such_a_part(data.train) || has_such_a_part(data.valid));
  } catch (InputError const&) {
    return false;
  }
}

Datasets open_datasets(DataSpec const& data, Tokenizer const& tokenizer, Graph const& graph,
                       std::uint64_t seed, DataOptions const& options) {
  ModelInputs inputs(graph);
  inputs.labelled = options.labelled;
  SourceContext const context{data, tokenizer, inputs, options};
  auto const cache = CacheFolder::at(data.cache);
  auto sets = Opener(context, seed).open();
  cache->trim(data.cache_limit);  // only now are all of this job's entries claimed
  return sets;
}

}  // namespace keel
