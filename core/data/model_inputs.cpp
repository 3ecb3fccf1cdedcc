#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <keel/model_inputs.hpp>
#include <limits>

#include "base/checksum.hpp"
#include "graph/queries.hpp"

namespace keel {
namespace {

using Use = ModelInput::Use;

Shape without_ones(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

}  // namespace

bool ModelInput::accepts(double value) const {
  if (!integer) return std::abs(value) <= std::numeric_limits<float>::max();
  if (use == Use::labels && value == ignored_label) return true;
  constexpr std::int64_t int_limit = std::int64_t{1} << 31;
  return value >= static_cast<double>(limit ? 0 : -int_limit) &&
         value < static_cast<double>(limit.value_or(int_limit)) &&
         value == static_cast<std::int32_t>(value);
}

std::string ModelInput::objection(double value) const {
  if (!integer) return fmt::format("is {}, but {} takes finite 32-bit floats", value, name);
  if (!limit) return fmt::format("is {}, but {} takes 32-bit integers", value, name);
  return fmt::format("is {}, but {} takes integers from 0 to {}{}", value, name, *limit - 1,
                     use == Use::labels ? ", or -100"
                     : use == Use::ids  ? fmt::format(": the model's vocabulary has {} ids", *limit)
                                        : "");
}

std::int32_t ModelInput::to_word(double value) const {
  return integer ? static_cast<std::int32_t>(value)
                 : std::bit_cast<std::int32_t>(static_cast<float>(value));
}

ModelInputs::ModelInputs(Graph const& graph) {
  for (auto const& entry : graph.inputs) {
    auto const& [name, type] = graph.tensors[entry.tensor];
    ModelInput input{.name = name,
                     .integer = type.dtype == DType::i32,
                     .sequence = has_tokens(type),
                     .shape = Shape(type.shape.begin() + 1, type.shape.end())};
    auto const use = integer_use(graph, entry.tensor);
    input.limit = use.limit;
    input.use = entry.role == Use::other && use.labels ? Use::labels : entry.role;
    if (input.use == Use::attention_mask) input.limit = 2;
    if (input.sequence) seq = input.shape[0];
    all.push_back(std::move(input));
  }
  auto const* const own = graph.objective;
  auto const* const chosen = own != nullptr && own->read ? own : graph.task;
  if (!chosen->read) return;
  for (auto& input : all) {
    bool const may_be_ids =
        input.use == Use::other && input.limit && input.sequence && input.shape.size() == 1;
    if (may_be_ids && find(Use::ids) < 0) input.use = Use::ids;
  }
  if (find(Use::ids) < 0) return;  // nothing takes tokens, so data has to name every input
  task = graph.task;
  reader = chosen;
  options = chosen == own ? graph.objective_options : resolve(task->options, {}, "objective");
}

int ModelInputs::find(Use use) const {
  auto const found =
      std::find_if(all.begin(), all.end(), [&](auto const& input) { return input.use == use; });
  return found == all.end() ? -1 : static_cast<int>(found - all.begin());
}

int ModelInputs::derived_labels() const {
  if (!is_language_model()) return -1;
  int found = -1;
  for (int i = 0; i < std::ssize(all); ++i) {
    if (all[i].use != Use::labels || all[i].shape != Shape{seq}) continue;
    if (found < 0 || all[i].name == "labels") found = i;
  }
  return found;
}

bool ModelInputs::takes_class() const {
  return std::any_of(all.begin(), all.end(), [](auto const& input) { return input.shape.empty(); });
}

std::int64_t ModelInputs::counted_labels(ModelInput const& input, Words const& labels) const {
  bool const shifted = is_causal() && &input - all.data() == derived_labels();
  return std::count_if(labels.begin() + (shifted && !labels.empty() ? 1 : 0), labels.end(),
                       [](auto label) { return label != ignored_label; });
}

bool ModelInputs::required(ModelInput const& input) const {
  if (input.use == Use::labels) return labelled && &input - all.data() != derived_labels();
  return input.use == Use::other || input.use == Use::ids;
}

std::string ModelInputs::misfit(ModelInput const& input, Shape const& given) const {
  if (without_ones(given) == without_ones(input.shape)) return {};
  if (input.sequence && given.size() == input.shape.size() && given[0] > 0 &&
      std::equal(given.begin() + 1, given.end(), input.shape.begin() + 1)) {
    // Without labels, nothing would keep the padding out of the loss.
    if (given[0] > seq || find(Use::labels) >= 0 || find(Use::ids) >= 0) return {};
  }
  return fmt::format("has the shape {}, but the model takes {} for one example", to_string(given),
                     to_string(input.shape));
}

std::string ModelInputs::signature() const {
  auto text = fmt::format("{} {}", labelled, to_string(options));
  if (reader != nullptr && !reader->file.empty())
    text +=
        fmt::format(" {} {} {}", task->name, reader->name, file_checksum(File::open(reader->file)));
  for (auto const& input : all) {
    text +=
        fmt::format("; {} {} {} {} {} {}", input.name, static_cast<int>(input.use), input.integer,
                    input.sequence, to_string(input.shape), input.limit.value_or(-1));
  }
  return text;
}

}  // namespace keel
