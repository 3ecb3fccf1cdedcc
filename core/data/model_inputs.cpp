#include "data/model_inputs.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <map>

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

ModelInputs::ModelInputs(Graph const& graph) : task(graph.task) {
  std::map<std::string, Use> const by_name = {{"input_ids", Use::ids},
                                              {"attention_mask", Use::attention_mask},
                                              {"token_type_ids", Use::token_types},
                                              {"position_ids", Use::positions}};
  for (auto const& entry : graph.inputs) {
    auto const& [name, type] = graph.tensors[entry.tensor];
    ModelInput input{.name = name,
                     .integer = type.dtype == DType::i32,
                     .sequence = type.leading > 1,
                     .shape = Shape(type.shape.begin() + 1, type.shape.end())};
    auto const use = integer_use(graph, entry.tensor);
    input.limit = use.limit;
    if (use.labels || (input.integer && name == "labels")) input.use = Use::labels;
    if (input.sequence && input.shape.size() == 1 && by_name.contains(name))
      input.use = by_name.at(name);
    if (input.use == Use::attention_mask) input.limit = 2;
    if (input.sequence) seq = input.shape[0];
    all.push_back(std::move(input));
  }
  if (task == Task::generic || find(Use::ids) >= 0) return;
  for (auto& input : all) {
    if (input.use != Use::other || !input.limit || !input.sequence || input.shape.size() != 1)
      continue;
    input.use = Use::ids;
    return;
  }
  task = Task::generic;  // nothing takes tokens, so data has to name every input
}

int ModelInputs::find(Use use) const {
  auto const found =
      std::find_if(all.begin(), all.end(), [&](auto const& input) { return input.use == use; });
  return found == all.end() ? -1 : static_cast<int>(found - all.begin());
}

bool ModelInputs::required(ModelInput const& input) const {
  if (input.use == Use::labels) return !is_language_model() || input.shape != Shape{seq};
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
  auto text = fmt::format("task {}", static_cast<int>(task));
  for (auto const& input : all) {
    text +=
        fmt::format("; {} {} {} {} {} {}", input.name, static_cast<int>(input.use), input.integer,
                    input.sequence, to_string(input.shape), input.limit.value_or(-1));
  }
  return text;
}

}  // namespace keel
