#pragma once

#include "data/files/data_files.hpp"

// What the commands that write a line for each row of a file have in common.
namespace keel {

/// Refuses an -o that is one of the inputs, or that cannot be a regular file.
void check_output_file(std::filesystem::path const& output, Paths const& inputs);

/// `columns`, which are as in data.columns, with those of --column on top.
Value with_columns(Value columns, std::vector<std::string> const& pairs);

}  // namespace keel
