#include "data/sources/example_source.hpp"

#include <algorithm>
#include <keel/random.hpp>

#include "base/values.hpp"
#include "data/files/row_reader.hpp"
#include "data/sources/held_out.hpp"
#include "data/sources/sources.hpp"

namespace keel {
namespace {

using Use = ModelInput::Use;

/// Normal floats, and integers that are uniform over what each input takes.
class RandomExamples : public WholeExamples {
 public:
  RandomExamples(std::int64_t count, ModelInputs inputs, std::uint64_t seed)
      : count_(count), inputs_(std::move(inputs)), seed_(seed) {}

  std::int64_t count() const override { return count_; }

  Example example(std::int64_t index) const override {
    Example example(inputs_.all.size());
    for (std::size_t i = 0; i < example.size(); ++i) {
      auto const& input = inputs_.all[i];
      if (!inputs_.required(input)) continue;
      RandomStream const random(seed_, index, name_key("data." + input.name));
      bool const last_label = input.use == Use::ids && inputs_.is_causal();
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

class SelectedRows : public Examples {
 public:
  SelectedRows(std::shared_ptr<WholeExamples const> source, Selection const& selection)
      : source_(std::move(source)),
        split_(source_->count(), selection.fraction, selection.seed),
        is_held_out_(selection.purpose == Selection::Purpose::held_out) {
    digest = selection.seed ? combined(source_->digest, *selection.seed) : source_->digest;
  }

  std::int64_t items() const override { return is_held_out_ ? split_.held() : split_.kept(); }

  Example starting_at(std::int64_t item) const override {
    return source_->example(is_held_out_ ? split_.held_item(item) : split_.kept_item(item));
  }

 private:
  std::shared_ptr<WholeExamples const> source_;
  HeldOut split_;
  bool is_held_out_;
};

struct FirstRow {
  bool is_text = false;
};

/// It decides whether the files are a stream or examples. Nothing if no file has rows.
std::optional<FirstRow> first_row_of(Paths const& files, DataSpec const& data,
                                     ModelInputs const& inputs) {
  auto const file = std::ranges::find(files, FileKind::rows, kind_of);
  if (file == files.end()) return std::nullopt;
  auto const first = open_rows(*file)->next();
  if (!first) throw InputError({file->string()}, "has no rows.");
  DataRow const row(*first, data.columns);
  return FirstRow{inputs.takes_streams() &&
                  inputs.reader->is_text(row, inputs.all[inputs.find(Use::ids)].name)};
}

std::shared_ptr<ExampleSource> open_files(Paths const& files, SourceContext const& context) {
  auto const first = first_row_of(files, context.data, context.inputs);
  if (first && !first->is_text) return open_row_examples(files, context);
  return open_stream(files, context);
}

}  // namespace

Selection training_selection(DataSpec const& data, std::uint64_t seed) {
  if (!is_number(data.valid)) return {};
  auto const fraction = data.valid.number();
  if (!(fraction > 0 && fraction < 1)) {
    throw InputError(data.valid.position(),
                     "as a fraction, data.valid has to lie between 0 and 1.");
  }
  return {.fraction = fraction, .seed = data.holds_out_end ? std::nullopt : std::optional(seed)};
}

std::shared_ptr<Examples const> WholeExamples::select(Selection const& selection) const {
  return std::make_shared<SelectedRows>(
      std::static_pointer_cast<WholeExamples const>(shared_from_this()), selection);
}

std::string WholeExamples::lengths() const {
  return facts.tokens > 0 ? describe_lengths(facts, count()) : "";
}

std::shared_ptr<ExampleSource const> open_source(Value const& named, Paths const& files,
                                                 SourceContext const& context, std::uint64_t seed) {
  if (named.kind() != Value::Kind::map) return open_files(files, context);
  auto const& random = named["random"];
  if (random.is_null() || random.kind() == Value::Kind::text) {
    return open_array_examples(named, context);
  }
  if (random.integer() < 1 || named.entries().size() > 1) {
    throw InputError(random.position(), "write {random: N} alone, with N at least 1.");
  }
  return std::make_shared<RandomExamples>(random.integer(), context.inputs, seed);
}

bool are_text_rows(Paths const& files, DataSpec const& data, ModelInputs const& inputs) {
  auto const first = first_row_of(files, data, inputs);
  return first && first->is_text;
}

ModelInputs without_length_limit(ModelInputs inputs) {
  constexpr std::int64_t beyond_any_row = std::int64_t{1} << 27;
  if (inputs.seq > 0) inputs.seq = beyond_any_row;
  for (auto& input : inputs.all) {
    if (input.sequence) input.shape[0] = beyond_any_row;
  }
  return inputs;
}

}  // namespace keel
