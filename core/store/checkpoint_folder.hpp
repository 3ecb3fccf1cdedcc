#pragma once

#include <filesystem>
#include <set>
#include <string>
#include <vector>

#include "base/packed_bytes.hpp"
#include "store/checkpoint_manifest.hpp"

// The folders under RUN_DIR/checkpoints. One named step-N was whole when it got that name.
namespace keel {

std::filesystem::path checkpoint_folder(std::filesystem::path const& run_dir, std::int64_t step);

/// A run folder's checkpoints, sound or not, newest first; or the one that `folder` is.
std::vector<std::filesystem::path> checkpoints_in(std::filesystem::path const& folder);

/// A checkpoint being written, under a hidden name. It is removed unless it is committed.
class PendingCheckpoint {
 public:
  PendingCheckpoint(std::filesystem::path const& run_dir, std::int64_t step);
  ~PendingCheckpoint();
  PendingCheckpoint(PendingCheckpoint const&) = delete;
  PendingCheckpoint& operator=(PendingCheckpoint const&) = delete;

  std::filesystem::path const& folder() const { return folder_; }

  /// Once the shards that `manifest` lists are synced: adds the small files and the manifest, and
  /// gives the folder its name.
  void commit(Manifest manifest, PackedFiles const& files);

 private:
  std::filesystem::path target_;
  std::filesystem::path folder_;
};

/// Creates a file in a folder that another host has just made, which a network file system may deny
/// for a while. Throws a std::system_error if the folder is still missing after `seconds`.
File create_once_visible(std::filesystem::path const& file, double seconds);

/// The steps of a run folder's checkpoints.
std::set<std::int64_t> checkpoint_steps(std::filesystem::path const& run_dir);

/// Removes all but the newest `keep`, those of the steps `spared`, and any that a reader has
/// claimed.
void prune_checkpoints(std::filesystem::path const& run_dir, std::int64_t keep,
                       std::set<std::int64_t> const& spared = {});

/// Renames the checkpoints after `step` to step-N.REASON, where no command looks for them.
void set_aside_checkpoints(std::filesystem::path const& run_dir, std::int64_t step,
                           std::string const& reason);

/// For a run that carries on after `step`: removes what a killed job left half written, and sets
/// the later checkpoints aside, which must be damaged.
void tidy_checkpoints(std::filesystem::path const& run_dir, std::int64_t step);

}  // namespace keel
