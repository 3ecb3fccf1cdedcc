#include "row_arguments.hpp"

namespace keel {

void check_output_file(std::filesystem::path const& output, Paths const& inputs) {
  namespace fs = std::filesystem;
  for (auto const& file : inputs) {
    if (std::error_code ignored; fs::equivalent(file, output, ignored))
      throw InputError({file}, "is the input. Name another file to write.");
  }
  if (!fs::is_directory(fs::absolute(output).parent_path()) ||
      (fs::exists(output) && !fs::is_regular_file(output))) {
    throw InputError({output}, "has to be a regular file in a folder that exists.");
  }
}

Value with_columns(Value columns, std::vector<std::string> const& pairs) {
  for (auto const& pair : pairs) {
    auto const equals = pair.find('=');
    if (equals == std::string::npos)
      throw InputError("--column takes FIELD=NAME, as in text=sentence.");
    columns = columns.with(pair.substr(0, equals), pair.substr(equals + 1));
  }
  return columns;
}

}  // namespace keel
