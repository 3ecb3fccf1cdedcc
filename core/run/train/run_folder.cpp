#include "run/train/run_folder.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <keel/error.hpp>
#include <thread>

#include "base/shell.hpp"

namespace keel {
namespace {

namespace fs = std::filesystem;

constexpr char const* lock_name = ".lock";
constexpr char const* stop_name = ".stop";

[[noreturn]] void refuse_folder(fs::path const& run_dir, std::system_error const& error) {
  throw InputError({run_dir}, fmt::format("cannot write to this folder ({}). Set output.dir.",
                                          error.code().message()));
}

File open_lock_file(fs::path const& run_dir) {
  try {
    fs::create_directories(run_dir);
    return File::open_or_create(run_dir / lock_name);
  } catch (std::system_error const& error) {
    refuse_folder(run_dir, error);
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

bool has_job(fs::path const& run_dir) {
  auto file = File::open_or_create(run_dir / lock_name);
  auto const lock = file.try_lock();
  return lock == File::Lock::taken_by_another || Lease::is_taken(run_dir, lock == File::Lock::held);
}

}  // namespace

RunFolder::RunFolder(fs::path dir) : dir_(std::move(dir)) { take_lock(); }

RunFolder::~RunFolder() {
  if (anchor_ >= 0) close(anchor_);
}

void RunFolder::take_lock() {
  auto const lock = lock_patiently(lock_.emplace(open_lock_file(dir_)));
  bool is_taken = lock == File::Lock::taken_by_another;
  try {
    if (!is_taken) lease_ = Lease::take(dir_, lock == File::Lock::held);
    is_taken = is_taken || !lease_;
  } catch (std::system_error const& error) {
    lease_.reset();
    if (lock != File::Lock::held) refuse_folder(dir_, error);
  }
  if (is_taken) {
    throw InputError({dir_}, fmt::format("another job is running in this folder and holds its "
                                         "lock. Set another output.dir, or stop that job:\n  {}",
                                         shell_line({program_name(), "stop", dir_})));
  }
  std::error_code ignored;
  fs::remove(dir_ / stop_name, ignored);  // it was meant for an earlier job
  if (anchor_ >= 0) close(anchor_);
  anchor_ = open((dir_ / lock_name).c_str(), O_PATH | O_CLOEXEC);
}

bool RunFolder::is_in_place() const {
  return is_still_at(anchor_, dir_ / lock_name) && (!lease_ || lease_->is_held());
}

bool RunFolder::is_asked_to_stop() const {
  std::error_code ignored;
  return fs::exists(dir_ / stop_name, ignored);
}

void RunFolder::relocate() {
  std::error_code unknown;
  auto const lock_now = fs::read_symlink(fmt::format("/proc/self/fd/{}", anchor_), unknown);
  auto const old = dir_.has_filename() ? dir_ : dir_.parent_path();
  dir_ = lock_now.parent_path();
  if (lease_) lease_->follow(dir_);
  if (!unknown && is_in_place()) return;
  int number = 0;
  do {
    dir_ = fmt::format("{}.rescued-{}", old.string(), ++number);
  } while (!fs::create_directory(dir_));
  take_lock();
}

bool has_had_a_job(fs::path const& run_dir) {
  std::error_code ignored;
  return fs::exists(run_dir / lock_name, ignored);
}

bool stop_job(fs::path const& run_dir, std::function<void(std::string const&)> const& say) {
  if (!has_had_a_job(run_dir)) {
    throw InputError({run_dir}, "this is no run's folder. Give the job's output.dir.");
  }
  if (!has_job(run_dir)) return false;
  File::create(run_dir / stop_name);
  say("waiting for the job to end its step and save");
  // A job that starts here in the meantime removes the request.
  while (fs::exists(run_dir / stop_name) && has_job(run_dir)) {
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
  fs::remove(run_dir / stop_name);
  return true;
}

}  // namespace keel
