#pragma once

#include <filesystem>
#include <keel/value.hpp>

namespace keel {

/// A model file, merged with those that it `extends`. The result names no other file, so that a
/// checkpoint or an export can keep it.
Value read_model_file(std::filesystem::path const& file);

}  // namespace keel
