#include "store/checkpoint_folder.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <charconv>
#include <random>
#include <thread>

#include "base/clock.hpp"
#include "base/file.hpp"
#include "store/checkpoint.hpp"

namespace keel {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view step_prefix = "step-";
constexpr std::string_view partial_prefix = ".partial-";

fs::path parent_folder(fs::path const& run_dir) { return run_dir / "checkpoints"; }

/// A name of its own for each attempt, since ranks of a killed job may write for a moment longer.
fs::path partial_name(fs::path const& checkpoint) {
  return checkpoint.parent_path() / fmt::format("{}{}-{:08x}", partial_prefix,
                                                checkpoint.filename().string(),
                                                std::random_device()());
}

void sync_folder(fs::path const& folder) {
  int const descriptor = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  int const error = descriptor < 0 || fsync(descriptor) != 0 ? errno : 0;
  if (descriptor >= 0) close(descriptor);
  // Some file systems cannot sync a folder, and do not need to.
  if (error != 0 && error != EINVAL && error != ENOTSUP) {
    throw std::system_error(error, std::generic_category(), "cannot sync " + folder.string());
  }
}

std::map<std::int64_t, fs::path, std::greater<>> by_step(fs::path const& run_dir) {
  std::error_code error;
  fs::directory_iterator const entries(parent_folder(run_dir), error);
  if (error && error != std::errc::no_such_file_or_directory &&
      error != std::errc::not_a_directory) {
    throw InputError({parent_folder(run_dir)}, "cannot list the folder: " + error.message());
  }
  std::map<std::int64_t, fs::path, std::greater<>> found;
  for (auto const& entry : entries) {
    auto const name = entry.path().filename().string();
    if (!name.starts_with(step_prefix)) continue;
    std::int64_t step = -1;
    std::from_chars(name.data() + step_prefix.size(), name.data() + name.size(), step);
    if (step >= 0 && checkpoint_folder(run_dir, step).filename() == name) found[step] = entry;
  }
  return found;
}

}  // namespace

fs::path checkpoint_folder(fs::path const& run_dir, std::int64_t step) {
  return parent_folder(run_dir) / fmt::format("{}{}", step_prefix, step);
}

std::vector<fs::path> checkpoints_in(fs::path const& folder) {
  std::error_code ignored;
  if (fs::exists(folder / checkpoint_files::experiment, ignored) &&
      fs::exists(folder / checkpoint_files::model, ignored)) {
    return {folder};
  }
  std::vector<fs::path> folders;
  for (auto const& entry : by_step(folder)) folders.push_back(entry.second);
  return folders;
}

PendingCheckpoint::PendingCheckpoint(fs::path const& run_dir, std::int64_t step)
    : target_(checkpoint_folder(run_dir, step)), folder_(partial_name(target_)) {
  // A run folder that has been removed is not made again: its name may be another job's by now.
  std::error_code error;
  fs::create_directory(folder_.parent_path(), error);
  if (!error) fs::create_directory(folder_, error);
  if (error) throw std::system_error(error, "cannot make " + folder_.string());
}

PendingCheckpoint::~PendingCheckpoint() {
  std::error_code ignored;
  fs::remove_all(folder_, ignored);
}

void PendingCheckpoint::commit(Manifest manifest, PackedFiles const& files) {
  for (auto const& [name, contents] : files) {
    contents.write_to(folder_ / name);
    manifest.files[name] = {contents.size(), contents.checksum()};
  }
  for (auto const& file : manifest.files) {
    if (fs::exists(folder_ / file.first)) continue;
    throw std::runtime_error(
        fmt::format("rank 0 cannot see {}. Put output.dir on a file system that all ranks share.",
                    (folder_ / file.first).string()));
  }
  write_whole_file(folder_ / manifest_name, seal(to_json(manifest)));
  sync_folder(folder_);
  fs::rename(folder_, target_);
  sync_folder(target_.parent_path());
  sync_folder(target_.parent_path().parent_path());
}

File create_once_visible(fs::path const& file, double seconds) {
  for (auto const began = std::chrono::steady_clock::now();;) {
    try {
      return File::create(file);
    } catch (std::system_error const& error) {
      if (error.code() != std::errc::no_such_file_or_directory || seconds_since(began) >= seconds)
        throw;
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
}

std::set<std::int64_t> checkpoint_steps(fs::path const& run_dir) {
  std::set<std::int64_t> steps;
  for (auto const& entry : by_step(run_dir)) steps.insert(entry.first);
  return steps;
}

void prune_checkpoints(fs::path const& run_dir, std::int64_t keep,
                       std::set<std::int64_t> const& spared) {
  for (auto const& entry : by_step(run_dir)) {
    if (keep-- > 0 || spared.contains(entry.first)) continue;
    // Renamed first, so that a kill cannot leave half of it under a checkpoint's name.
    auto const doomed = partial_name(entry.second);
    {
      Claim const claim(entry.second / manifest_name, Claim::Kind::to_remove);
      if (claim.refused()) continue;
      fs::rename(entry.second, doomed);
    }
    std::error_code ignored;  // a reader on a network file system can hold a file; tidying retries
    fs::remove_all(doomed, ignored);
  }
}

void set_aside_checkpoints(fs::path const& run_dir, std::int64_t step, std::string const& reason) {
  for (auto const& [later, folder] : by_step(run_dir)) {
    if (later <= step) break;
    auto aside = folder;
    do {
      aside += "." + reason;
    } while (fs::exists(aside));
    fs::rename(folder, aside);
  }
}

void tidy_checkpoints(fs::path const& run_dir, std::int64_t step) {
  std::error_code ignored;
  for (auto const& entry : fs::directory_iterator(parent_folder(run_dir), ignored)) {
    if (entry.path().filename().string().starts_with(partial_prefix))
      fs::remove_all(entry, ignored);
  }
  set_aside_checkpoints(run_dir, step, "damaged");
}

}  // namespace keel
