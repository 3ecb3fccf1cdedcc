#pragma once

#include <type_traits>

#include "store/checkpoint.hpp"
#include "store/checkpoint_folder.hpp"

namespace keel {

/// What `read` makes of the newest checkpoint on which it throws no InputError; empty if there is
/// none. Whoever loads the weights reports what is wrong with the folder.
template <class Read>
std::invoke_result_t<Read, Checkpoint const&> from_newest_readable(
    std::filesystem::path const& run_dir, Read const& read) {
  std::vector<std::filesystem::path> folders;
  try {
    folders = checkpoints_in(run_dir);
  } catch (InputError const&) {
    return {};
  }
  for (auto const& folder : folders) {
    try {
      return read(Checkpoint(folder));
    } catch (InputError const&) {
      continue;
    }
  }
  return {};
}

}  // namespace keel
