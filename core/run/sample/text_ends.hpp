#pragma once

#include "data/tokenizer/tokenizer.hpp"

namespace keel {

struct ModelSource;

/// The ids that end a text: the tokenizer's, and those of the model's generation_config.json.
Tokens end_tokens(ModelSource const& model, Tokenizer const& tokenizer);

}  // namespace keel
