#pragma once

#include <optional>
#include <string>
#include <vector>

#include "data/chat.hpp"

namespace keel {

/// One prompt of a file: a conversation, or else a text.
struct PromptRow {
  Position where;
  std::string text = {};
  std::optional<Conversation> conversation = {};
  bool had_answer = false;  // its messages ended with the assistant's, which is left out
};

struct PromptSettings {
  Value columns;                           // as data.columns
  bool chat = false;                       // a text is a user's message
  std::optional<std::string> system = {};  // for conversations that have none
};

/// The "prompt" or "messages" of each row, or each line of a text file that is not blank. `name`
/// may be a glob, a pipe, or "-" for standard input.
std::vector<PromptRow> read_prompts(std::string const& name, PromptSettings const& settings);

/// A text from elsewhere, taken as a file's would be.
PromptRow text_prompt(Position const& where, std::string text, PromptSettings const& settings);

}  // namespace keel
