#pragma once

#include <fmt/core.h>

#include <keel/data_row.hpp>
#include <keel/model_inputs.hpp>

// Rows that give a model's inputs as numbers.
namespace keel {

template <class Numbers>
Words checked_words(DataRow const& row, std::string const& what, Numbers const& numbers,
                    ModelInput const& input) {
  Words words;
  words.reserve(numbers.size());
  for (auto const number : numbers) {
    if (!input.accepts(number)) {
      auto const place = numbers.size() > 1 ? fmt::format("element {} of ", words.size()) : "";
      throw InputError(row.where(), fmt::format("{}{} {}.", place, what, input.objection(number)));
    }
    words.push_back(input.to_word(number));
  }
  return words;
}

/// The field that feeds an input.
std::string field_for(DataRow const& row, ModelInput const& input);

/// A label may be the name of one of `classes`.
Words read_input(DataRow const& row, ModelInputs const& inputs, ModelInput const& input,
                 std::vector<std::string> const& classes);

}  // namespace keel
