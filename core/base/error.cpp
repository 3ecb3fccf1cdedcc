#include <keel/error.hpp>

namespace keel {

std::string to_string(Position const& position) {
  std::string text = position.file;
  if (position.line > 0) text += ":" + std::to_string(position.line);
  if (position.line > 0 && position.column > 0) text += ":" + std::to_string(position.column);
  return text;
}

InputError::InputError(std::string const& message) : std::runtime_error(message) {}

InputError::InputError(Position const& position, std::string const& message)
    : std::runtime_error(position.file.empty() ? message : to_string(position) + ": " + message) {}

}  // namespace keel
