#include <fmt/core.h>

#include <algorithm>

#include "base/suggest.hpp"
#include "data/sources/sources.hpp"

namespace keel {
namespace {

/// One .npy for each input, with the examples along the first dimension.
class ArrayExamples : public WholeExamples {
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

  std::int64_t count() const override { return count_; }

  Position longest_row() const override {
    for (std::size_t i = 0; i < arrays_.size(); ++i) {
      if (arrays_[i] && inputs_.all[i].sequence) return {arrays_[i]->name};
    }
    return {};
  }

  Example example(std::int64_t index) const override {
    Example example(arrays_.size());
    for (std::size_t i = 0; i < arrays_.size(); ++i) {
      if (!arrays_[i]) continue;
      auto const row = elements(arrays_[i]->shape) / count_;
      append_words(*arrays_[i], index * row, std::min(row, elements(inputs_.all[i].shape)),
                   inputs_.all[i], example[i].emplace());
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
      auto const excess = std::max<std::int64_t>(length - inputs_.seq, 0);
      facts = {.tokens = length * count_,
               .median = length,
               .percentile_95 = length,
               .longest = length,
               .cut_tokens = excess * count_,
               .truncated_rows = excess > 0 ? count_ : 0};
    }
    digest = combined(digest, check_array(*array, input, data));
    return array;
  }

  ModelInputs inputs_;
  std::vector<std::unique_ptr<Array>> arrays_;
  std::int64_t count_ = -1;
  std::int64_t length_ = 0;
};

}  // namespace

std::shared_ptr<ExampleSource> open_array_examples(Value const& files,
                                                   SourceContext const& context) {
  return std::make_shared<ArrayExamples>(files, context);
}

}  // namespace keel
