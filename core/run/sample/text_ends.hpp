#pragma once

#include "data/chat.hpp"

namespace keel {

struct ModelSource;

/// The ids that end a text: the tokenizer's, and those of the model's generation_config.json.
Tokens end_tokens(ModelSource const& model, Tokenizer const& tokenizer);

/// Whether an answer in a chat is over. A tokenizer may spell the end of a turn in several tokens.
bool ends_turn(Tokens const& written, ChatFormat const& chat, Tokenizer const& tokenizer);

enum class SpecialTokens { shown, hidden };

std::string text_of(Tokens ids, Tokenizer const& tokenizer, SpecialTokens special);

/// The text of `ids` without what ended it: one of `ends` or, unless `chat` is null, a turn's end.
std::string finished_text(Tokens ids, Tokens const& ends, ChatFormat const* chat,
                          Tokenizer const& tokenizer, SpecialTokens special);

}  // namespace keel
