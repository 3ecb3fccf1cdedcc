#pragma once

#include <string>
#include <vector>

// Printed commands have to work when they are pasted.
namespace keel {

/// Quoted, if a shell would otherwise split or expand it.
std::string shell_word(std::string const& word);

std::string shell_line(std::vector<std::string> const& words);

/// This program, as the user called it. A launcher tells its ranks through the variable.
std::string program_name();
constexpr char const* program_variable = "KEEL_PROGRAM";

/// KEY=VALUE as one word, whose value Keel reads back as exactly this text.
std::string text_override(std::string const& key, std::string const& text);

}  // namespace keel
