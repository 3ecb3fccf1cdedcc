#include "data/sources/example_source.hpp"

#include <keel/random.hpp>

#include "data/files/row_reader.hpp"
#include "data/rows/row_form.hpp"
#include "data/sources/sources.hpp"
#include "data/sources/text_stream.hpp"

namespace keel {
namespace {

using Use = ModelInput::Use;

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
  for (auto const& file : files) {
    if (!is_read_as_rows(file, context.options.reading)) continue;
    auto const first = open_rows(file)->next();
    if (!first) throw InputError({file.string()}, "has no rows.");
    JsonRow const row(*first, context.data.columns);
    if (form_of(row, context.inputs) != RowForm::text || !context.inputs.is_language_model()) {
      return open_json_examples(files, context);
    }
    auto stream = open_stream(files, context);
    stream->facts.unused_labels = has_unused_label(row) ? 1 : 0;
    return stream;
  }
  return open_stream(files, context);
}

}  // namespace

std::unique_ptr<ExampleSource> open_source(Value const& named, SourceContext const& context,
                                           std::uint64_t seed) {
  if (named.kind() != Value::Kind::map) return open_files(find_data_files(named), context);
  auto const& random = named["random"];
  if (random.is_null() || random.kind() == Value::Kind::text) {
    return open_array_examples(named, context);
  }
  if (random.integer() < 1 || named.entries().size() > 1) {
    throw InputError(random.position(), "write {random: N} alone, with N at least 1.");
  }
  return std::make_unique<RandomExamples>(random.integer(), context.inputs, seed);
}

}  // namespace keel
