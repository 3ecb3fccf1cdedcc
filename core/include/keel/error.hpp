#pragma once

#include <stdexcept>
#include <string>

namespace keel {

/// A place in a user's file. Lines and columns count from 1; 0 means unknown.
struct Position {
  std::string file;
  int line = 0;
  int column = 0;
};

/// "file:line:column", as far as it is known.
std::string to_string(Position const& position);

/// The user's input is at fault: the command prints the message once and exits with status 2.
/// Any other exception exits with status 1.
class InputError : public std::runtime_error {
 public:
  explicit InputError(std::string const& message);
  InputError(Position const& position, std::string const& message);
};

}  // namespace keel
