#pragma once

#include "store/gguf_file.hpp"
#include "store/hub_export.hpp"

namespace keel {

/// Adds the model's tokenizer, with a token for each of the embedding's `rows`, its chat template
/// and its stop tokens. Refuses what llama.cpp would turn into other ids than Keel does.
void add_tokenizer(GgufKeys& keys, TrainedModel const& model, std::int64_t rows, bool text_is_nfc);

}  // namespace keel
