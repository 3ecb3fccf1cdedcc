#include "base/shell.hpp"

#include <cerrno>
#include <cstdlib>
#include <keel/value.hpp>

namespace keel {

std::string shell_word(std::string const& word) {
  constexpr char const* plain =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789+-./:=@_";
  if (!word.empty() && word.find_first_not_of(plain) == std::string::npos) return word;
  std::string quoted = "'";
  for (char const letter : word) quoted += letter == '\'' ? "'\\''" : std::string(1, letter);
  return quoted + "'";
}

std::string shell_line(std::vector<std::string> const& words) {
  std::string line;
  for (auto const& word : words) line += (line.empty() ? "" : " ") + shell_word(word);
  return line;
}

std::string program_name() {
  auto const* const named = std::getenv(program_variable);
  return named != nullptr ? named : program_invocation_name;
}

std::string text_override(std::string const& key, std::string const& text) {
  // YAML takes a path as it is, unless it could be a number, a map or have a comment.
  bool const is_plain = text.find('/') != std::string::npos &&
                        text.find_first_of(":#'\"[]{}&*!|>%@`,\t\n") == std::string::npos &&
                        !text.starts_with(' ') && !text.starts_with("- ") && !text.ends_with(' ');
  return shell_word(key + "=" + (is_plain ? text : to_string(Value(text))));
}

}  // namespace keel
