#pragma once

#include <filesystem>
#include <string>

namespace keel {

/// For NAME.ENDING, the first NAME.N.ENDING that is free.
inline std::filesystem::path name_for_earlier(std::filesystem::path const& file) {
  for (int number = 1;; ++number) {
    auto path = file;
    path.replace_extension(std::to_string(number) + file.extension().string());
    if (!std::filesystem::exists(path)) return path;
  }
}

}  // namespace keel
