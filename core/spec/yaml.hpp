#pragma once

#include <filesystem>
#include <keel/value.hpp>
#include <string>
#include <string_view>

namespace keel {

/// One YAML document of at most 1 MiB, 64 levels and, with aliases expanded, 200,000 values.
/// `name` goes into positions.
Value parse_yaml(std::string_view text, std::string const& name);

Value read_yaml(std::filesystem::path const& file);

}  // namespace keel
