#include "run/engine/checkpoint_writer.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <future>

#include "base/units.hpp"
#include "store/checkpoint.hpp"
#include "store/checkpoint_folder.hpp"

namespace keel {
namespace {

namespace fs = std::filesystem;

/// What one rank adds to a checkpoint. A file without bytes is not written.
struct RankFiles {
  WrittenFile trained;
  WrittenFile frozen;
};

std::map<std::string, SavedFile> by_name(std::vector<RankFiles> const& ranks) {
  std::map<std::string, SavedFile> files;
  for (std::int64_t rank = 0; rank < std::ssize(ranks); ++rank) {
    auto const& [trained, frozen] = ranks[rank];
    if (trained.saved.bytes > 0) files[shard_file_name("rank", rank)] = trained.saved;
    if (frozen.saved.bytes > 0) files[shard_file_name("frozen", rank)] = frozen.saved;
  }
  return files;
}

void require_readable(std::string const& name, std::int64_t bytes, std::int64_t limit) {
  if (bytes <= limit) return;
  throw InputError(
      fmt::format("this run's checkpoints would have a {} of {}, and Keel reads up to {}.", name,
                  format_bytes(bytes), format_bytes(limit)));
}

/// Work that was deferred counts as done, since asking for its result does it.
template <class T>
bool is_done_everywhere(std::future<T> const& work, World const& world) {
  bool const running =
      work.valid() && work.wait_for(std::chrono::seconds(0)) == std::future_status::timeout;
  auto const all = world.all_gather(running ? 1 : 0);
  return std::count(all.begin(), all.end(), 1) == 0;
}

}  // namespace

SavedTensors gather_tensors(SavedTensors mine, World const& world, int fan_in) {
  for (World level = world; level.size() > 1;) {
    bool const is_last = level.size() <= fan_in;
    auto const group = is_last ? level : level.split(level.rank() / fan_in);
    auto const lists = group.gather(to_json(mine));
    for (std::size_t member = 1; member < lists.size(); ++member) add_shards(mine, lists[member]);
    if (is_last) break;
    level = level.split(group.rank() == 0 ? 0 : 1);
    if (group.rank() != 0) break;
  }
  if (world.rank() != 0) mine.clear();
  return mine;
}

struct CheckpointWriter::Underway {
  Request request;
  std::optional<PendingCheckpoint> pending;  // on rank 0
  RankFiles mine;
  std::uint64_t weights_hash = 0;
  std::future<WrittenFile> writing;  // valid until all ranks have written
  std::future<void> committing;      // on rank 0
};

CheckpointWriter::CheckpointWriter(Engine& engine, PackedFiles files, Checkpoint const* earlier)
    : world_(engine.world()),
      trained_(engine, ShardFile::Kind::trained),
      frozen_(engine, ShardFile::Kind::frozen),
      in_background_(engine.program().snapshot.buffer >= 0),
      snapshot_(engine.snapshot()),
      files_(std::move(files)) {
  // Touched now, so that no step waits for its pages.
  std::fill(snapshot_.begin(), snapshot_.end(), std::byte{});
  if (earlier != nullptr) weights_hash_ = earlier->manifest().weights_hash;
  std::int64_t frozen_bytes = frozen_.bytes();
  world_.together([&] {
    trained_.list(tensors_);
    frozen_.list(tensors_);
    if (earlier == nullptr || frozen_.empty() || !earlier->has_file(frozen_.name())) return;
    auto const saved = earlier->manifest().files.at(frozen_.name());
    if (saved.bytes != frozen_.bytes()) return;
    auto const own = frozen_.summary();
    if (saved != own.saved) return;
    auto const path = earlier->folder() / frozen_.name();
    frozen_copy_ = {path, own, stamp_of(path)};
    frozen_bytes = 0;
  });
  tensors_ = gather_tensors(std::move(tensors_), world_);
  for (auto const bytes : world_.all_gather(frozen_bytes)) bytes_once_ += bytes;
  auto const sizes = world_.all_gather(RankFiles{{{trained_.bytes()}}, {{frozen_.bytes()}}});
  world_.together([&] {
    if (world_.rank() != 0) return;
    Manifest manifest{.files = by_name(sizes)};
    for (auto const& rank : sizes) bytes_each_ += rank.trained.saved.bytes;
    for (auto const& [name, contents] : files_) {
      require_readable(name, contents.size(), largest_small_file);
      manifest.files[name] = {contents.size()};
      bytes_each_ += contents.size();
    }
    constexpr std::int64_t room_for_progress = 1024;
    auto const manifest_bytes =
        std::ssize(to_json(manifest)) + std::ssize(to_json(tensors_)) + room_for_progress;
    require_readable(manifest_name, manifest_bytes, largest_manifest);
    bytes_each_ += manifest_bytes;
  });
}

CheckpointWriter::~CheckpointWriter() = default;

void CheckpointWriter::probe(fs::path const& run_dir) {
  auto const try_to = [&](std::function<void()> const& work) {
    world_.together([&] {
      try {
        work();
      } catch (std::system_error const& error) {
        throw InputError({run_dir}, fmt::format("rank {} cannot write a checkpoint here ({}). Set "
                                                "output.dir to a folder that all ranks can write.",
                                                world_.rank(), error.code().message()));
      }
    });
  };
  std::optional<PendingCheckpoint> pending;
  try_to([&] {
    if (world_.rank() == 0) pending.emplace(run_dir, 0);
  });
  fs::path const folder = world_.broadcast(pending ? pending->folder().string() : std::string());
  // An NFS client remembers for up to a minute that a name was missing.
  double const patience = world_.same_host().size() == world_.size() ? 0 : 70;
  try_to([&] { create_once_visible(folder / trained_.name(), patience).append("probe"); });
}

WrittenFile CheckpointWriter::place_frozen(fs::path const& folder) const {
  if (frozen_copy_ && frozen_copy_->stamp && stamp_of(frozen_copy_->path) == frozen_copy_->stamp) {
    std::error_code no_links;
    fs::create_hard_link(frozen_copy_->path, folder / frozen_.name(), no_links);
    if (!no_links) return frozen_copy_->written;
  }
  return frozen_.write(folder);
}

void CheckpointWriter::begin(Request request) {
  auto save = std::make_unique<Underway>();
  save->request = std::move(request);
  save->request.run_dir = world_.broadcast(save->request.run_dir.string());
  auto& pending = save->pending;
  world_.together([&] {
    if (world_.rank() == 0) pending.emplace(save->request.run_dir, save->request.progress.step);
  });
  fs::path const folder = world_.broadcast(pending ? pending->folder().string() : std::string());
  world_.together([&] {
    save->mine.frozen = place_frozen(folder);
    if (in_background_) {
      trained_.copy_to(snapshot_);
      save->writing = std::async(std::launch::async,
                                 [this, folder] { return trained_.write(folder, snapshot_); });
    } else {
      std::promise<WrittenFile> written;
      written.set_value(trained_.write(folder));
      save->writing = written.get_future();
    }
  });
  underway_ = std::move(save);
}

void CheckpointWriter::abandon() { underway_.reset(); }

bool CheckpointWriter::advance(bool wait) {
  // A save that fails is over, and its folder goes with it.
  auto save = std::move(underway_);
  if (advance(*save, wait || !in_background_)) return true;
  underway_ = std::move(save);
  return false;
}

bool CheckpointWriter::advance(Underway& save, bool wait) {
  if (save.writing.valid()) {
    if (!wait && !is_done_everywhere(save.writing, world_)) return false;
    world_.together([&] { save.mine.trained = save.writing.get(); });
    auto const saved = world_.all_gather(save.mine);
    for (auto const& rank : saved)
      save.weights_hash += rank.trained.weights_hash + rank.frozen.weights_hash;
    auto const commit = [this, &save, saved] {
      if (save.request.before_commit) save.request.before_commit();
      auto files = files_;
      files.merge(pack_files(save.request.files));
      save.pending.value().commit(
          {save.request.progress, by_name(saved), tensors_, save.weights_hash}, files);
    };
    if (save.pending) {
      save.committing = std::async(wait ? std::launch::deferred : std::launch::async, commit);
    }
  }
  if (!wait && !is_done_everywhere(save.committing, world_)) return false;
  world_.together([&] {
    if (save.committing.valid()) save.committing.get();
  });
  weights_hash_ = save.weights_hash;
  if (frozen_.empty()) return true;
  auto const path =
      checkpoint_folder(save.request.run_dir, save.request.progress.step) / frozen_.name();
  frozen_copy_ = {path, save.mine.frozen, stamp_of(path)};
  return true;
}

}  // namespace keel
