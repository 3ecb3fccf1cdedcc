#include "run/train/run_folder.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <thread>

#include "base/text_file.hpp"

namespace keel {
namespace {

namespace fs = std::filesystem;

constexpr char const* lock_name = ".lock";

File open_lock_file(fs::path const& run_dir) {
  try {
    fs::create_directories(run_dir);
    return File::open_or_create(run_dir / lock_name);
  } catch (std::system_error const& error) {
    throw InputError({run_dir}, fmt::format("cannot write to this folder ({}). Set output.dir.",
                                            error.code().message()));
  }
}

/// A job that was just killed keeps the lock until its memory is freed.
File::Lock lock_patiently(File& file) {
  constexpr int attempts = 20;
  for (int attempt = 1; attempt < attempts; ++attempt) {
    if (auto const lock = file.try_lock(); lock != File::Lock::taken_by_another) return lock;
    std::this_thread::sleep_for(std::chrono::milliseconds(25));
  }
  return file.try_lock();
}

}  // namespace

RunFolder::RunFolder(fs::path dir, Say say) : dir_(std::move(dir)), say_(std::move(say)) {
  take_lock();
}

RunFolder::~RunFolder() {
  if (anchor_ >= 0) close(anchor_);
}

void RunFolder::take_lock() {
  auto const lock = lock_patiently(lock_.emplace(open_lock_file(dir_)));
  if (lock == File::Lock::taken_by_another) {
    throw InputError({dir_},
                     "another job is running in this folder and holds its lock. Stop that job, or "
                     "set another output.dir.");
  }
  if (lock == File::Lock::unsupported) {
    say_("warning: this file system has no locks: run only one job in " + dir_.string());
  }
  if (anchor_ >= 0) close(anchor_);
  anchor_ = open((dir_ / lock_name).c_str(), O_PATH | O_CLOEXEC);
}

bool RunFolder::is_in_place() const {
  struct stat held {};
  struct stat there {};
  // A file server that fails to answer has not said that the folder has gone.
  if (stat((dir_ / lock_name).c_str(), &there) != 0) return errno != ENOENT && errno != ENOTDIR;
  if (fstat(anchor_, &held) != 0) return errno != ESTALE;
  return held.st_dev == there.st_dev && held.st_ino == there.st_ino;
}

void RunFolder::relocate() {
  std::error_code unknown;
  auto const lock_now = fs::read_symlink(fmt::format("/proc/self/fd/{}", anchor_), unknown);
  auto const old = dir_.has_filename() ? dir_ : dir_.parent_path();
  dir_ = lock_now.parent_path();
  if (!unknown && is_in_place()) return;
  int number = 0;
  do {
    dir_ = fmt::format("{}.rescued-{}", old.string(), ++number);
  } while (!fs::create_directory(dir_));
  take_lock();
}

void RunFolder::open_log(std::int64_t step, bool logs_it_again) {
  auto const last_kept = logs_it_again ? step - 1 : step;
  attempt("keep a log", [&] {
    if (auto const earlier = cut_log(dir_, last_kept); !earlier.empty()) {
      auto const* const restart = "there is no checkpoint, so the run starts again from step 1; ";
      say_(fmt::format("warning: {}the earlier log is now {}", step == 0 ? restart : "",
                       earlier.string()));
    }
    log_.emplace(dir_, last_kept);
  });
}

void RunFolder::log(StepRecord const& record) {
  if (log_) attempt("write the log", [&] { log_->write(record); });
}

void RunFolder::sync_log() {
  try {
    if (log_) log_->sync();
  } catch (std::system_error const&) {
    // A checkpoint is worth having even if its log is not safe.
  }
}

void RunFolder::set_status(RunStatus const& status) {
  auto const reason =
      status.reason.empty() ? "" : ", \"reason\": " + to_string(Value(status.reason));
  attempt("write the status", [&] {
    if (!is_in_place()) return;
    write_text_file(dir_ / "status.json",
                    fmt::format("{{\"status\": \"{}\", \"step\": {}, \"steps\": {}{}}}\n",
                                status.status, status.step, status.steps, reason));
  });
}

void RunFolder::attempt(std::string const& chore, std::function<void()> const& work) {
  try {
    work();
    failing_.erase(chore);
  } catch (std::exception const& error) {
    if (!failing_.insert(chore).second) return;
    say_(fmt::format("warning: failed to {}, and going on: {}", chore, error.what()));
  }
}

}  // namespace keel
