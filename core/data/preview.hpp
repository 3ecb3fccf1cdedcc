#pragma once

#include <keel/model_inputs.hpp>
#include <string>
#include <vector>

#include "data/tokenizer/tokenizer.hpp"

// What `keel preview` shows of an example from Dataset::example.
namespace keel {

/// One line of JSON. The tokens are "input_ids" whatever the model calls them.
std::string example_as_json(Example const& example, ModelInputs const& inputs);

/// Its text, with what counts between « and », and a line for each other input. `tokenizer` is null
/// if the ids have no known text.
std::string example_as_text(Example const& example, ModelInputs const& inputs,
                            Tokenizer const* tokenizer, std::vector<std::string> const& classes);

}  // namespace keel
