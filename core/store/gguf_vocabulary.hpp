#pragma once

#include "data/tokenizer/tokenizer.hpp"
#include "store/gguf_file.hpp"

namespace keel {

/// Adds the tokens, one for each of the embedding's `rows`, and the rule by which llama.cpp finds
/// them in a text. Refuses a tokenizer that none of its rules equals.
void add_vocabulary(GgufKeys& keys, Tokenizer const& tokenizer, std::int64_t rows,
                    bool text_is_nfc);

/// `why` completes "llama.cpp would not ...".
[[noreturn]] void refuse_for_gguf(std::string const& why);

}  // namespace keel
