#pragma once

#include <filesystem>
#include <vector>

#include "data/tokenizer/tokenizer.hpp"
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
  void commit(Manifest manifest, FileSet const& files);

 private:
  std::filesystem::path target_;
  std::filesystem::path folder_;
};

/// Removes all but the newest `keep`.
void prune_checkpoints(std::filesystem::path const& run_dir, std::int64_t keep);

/// For a run that carries on after `step`: removes what a killed job left half written, and renames
/// the later checkpoints, which must be damaged, to step-N.damaged.
void tidy_checkpoints(std::filesystem::path const& run_dir, std::int64_t step);

}  // namespace keel
