#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>

#include "base/file.hpp"
#include "base/file_stamp.hpp"
#include "base/packed_bytes.hpp"
#include "comm/world.hpp"
#include "run/engine/shard_file.hpp"

namespace keel {

class Checkpoint;

/// Collective. On rank 0, all ranks' tensors. They are joined `fan_in` lists at a time, so that no
/// rank ever holds a shard for each of the others.
SavedTensors gather_tensors(SavedTensors mine, World const& world, int fan_in = 8);

/// Writes an engine's checkpoints, one at a time. RUN_DIR/checkpoints/step-N appears at once, and
/// only when all of it is on the disk. Methods that are not const are collective, and fail on all
/// ranks or on none.
class CheckpointWriter {
 public:
  /// Collective. Rank 0's `files` go into every checkpoint. Throws an InputError if Keel could not
  /// read that back. Frozen weights that `earlier` holds alike are linked instead of written.
  CheckpointWriter(Engine& engine, PackedFiles files, Checkpoint const* earlier = nullptr);
  ~CheckpointWriter();
  CheckpointWriter(CheckpointWriter const&) = delete;
  CheckpointWriter& operator=(CheckpointWriter const&) = delete;

  /// On rank 0, the room that each checkpoint takes, and that frozen weights have yet to take once.
  std::int64_t bytes_each() const { return bytes_each_; }
  std::int64_t bytes_once() const { return bytes_once_; }

  /// Throws an InputError unless every rank can write a checkpoint's files where rank 0 sees them.
  void probe(std::filesystem::path const& run_dir);

  struct Request {
    std::filesystem::path run_dir;  // rank 0's counts
    Progress progress;
    FileSet files = {};  // for this checkpoint alone
    /// Runs on rank 0, on any thread, before the checkpoint appears.
    std::function<void()> before_commit = {};
  };
  /// If the plan has a snapshot, this only fills it, and other threads write. Either way the engine
  /// may then go on.
  void begin(Request request);
  bool busy() const { return underway_ != nullptr; }
  /// Moves the save along. True once the checkpoint is there, which with `wait` is always.
  bool advance(bool wait);
  void abandon();
  /// Of the last checkpoint that it completed, or else of `earlier`.
  std::optional<std::uint64_t> weights_hash() const { return weights_hash_; }

 private:
  struct Underway;
  /// A file that holds this rank's frozen weights, as it was when that was known.
  struct FrozenCopy {
    std::filesystem::path path;
    WrittenFile written;
    std::optional<FileStamp> stamp;
  };

  WrittenFile place_frozen(std::filesystem::path const& folder) const;
  bool advance(Underway& save, bool wait);

  World world_;
  ShardFile trained_;
  ShardFile frozen_;
  bool in_background_;
  std::span<std::byte> snapshot_;
  PackedFiles files_;
  SavedTensors tensors_;
  std::optional<FrozenCopy> frozen_copy_;
  std::optional<std::uint64_t> weights_hash_;
  std::int64_t bytes_each_ = 0;
  std::int64_t bytes_once_ = 0;
  std::unique_ptr<Underway> underway_;  // last, since its threads use the rest
};

}  // namespace keel
