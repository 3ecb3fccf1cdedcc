#include "run/train/lease.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <condition_variable>
#include <csignal>
#include <fstream>
#include <mutex>
#include <optional>
#include <random>

#include "base/clock.hpp"

namespace keel {
namespace {

constexpr char const* lease_name = ".owner";
constexpr auto time_between_beats = std::chrono::seconds(1);

/// Equal for two processes if each can ask after the other by its id.
std::string process_table() {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  std::error_code unknown;
  return boot + std::filesystem::read_symlink("/proc/self/ns/pid", unknown).string();
}

struct Holder {
  std::string table;
  int process = 0;
  ino_t file = 0;
  std::pair<std::int64_t, std::int64_t> beat;
};

/// Opening the file makes a network file system ask its server.
std::optional<Holder> holder_of(std::filesystem::path const& file) {
  int const descriptor = open(file.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) return std::nullopt;
  struct stat status {};
  fstat(descriptor, &status);
  close(descriptor);
  Holder holder{.file = status.st_ino, .beat = {status.st_mtim.tv_sec, status.st_mtim.tv_nsec}};
  std::ifstream(file) >> holder.table >> holder.process;
  return holder;
}

bool lives(Holder const& holder, std::filesystem::path const& file, bool holds_lock,
           double patience) {
  bool const is_here = holder.table == process_table();
  if (is_here && (holds_lock || (kill(holder.process, 0) != 0 && errno == ESRCH))) return false;
  // Clocks differ between hosts, but not by this much.
  constexpr std::int64_t certainly_stale_seconds = 3600;
  if (!is_here && std::time(nullptr) - holder.beat.first > certainly_stale_seconds) return false;
  for (auto const began = std::chrono::steady_clock::now(); seconds_since(began) < patience;) {
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    auto const now = holder_of(file);
    if (!now) return false;
    if (now->beat != holder.beat || now->file != holder.file) return true;
  }
  return false;
}

/// Of several processes that find the same dead holder, none may remove its successor's file.
void remove_dead(Holder const& dead, std::filesystem::path const& file) {
  auto const aside = fmt::format("{}.{:08x}", file.string(), std::random_device()());
  if (rename(file.c_str(), aside.c_str()) != 0) {
    if (errno == ENOENT) return;
    throw std::system_error(errno, std::generic_category(), "cannot replace " + file.string());
  }
  auto const moved = holder_of(aside);
  if (moved && (moved->file != dead.file || moved->beat != dead.beat)) {
    rename(aside.c_str(), file.c_str());
  } else {
    unlink(aside.c_str());
  }
}

}  // namespace

bool Lease::is_taken(std::filesystem::path const& folder, bool holds_lock, double patience) {
  auto const holder = holder_of(folder / lease_name);
  return holder && lives(*holder, folder / lease_name, holds_lock, patience);
}

std::unique_ptr<Lease> Lease::take(std::filesystem::path const& folder, bool holds_lock,
                                   double patience) {
  auto const file = folder / lease_name;
  constexpr int attempts = 4;
  for (int attempt = 0; attempt < attempts; ++attempt) {
    int const descriptor = open(file.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (descriptor >= 0) return std::unique_ptr<Lease>(new Lease(file, descriptor));
    if (errno != EEXIST)
      throw std::system_error(errno, std::generic_category(), "cannot make " + file.string());
    auto const holder = holder_of(file);
    if (!holder) continue;
    if (lives(*holder, file, holds_lock, patience)) return nullptr;
    remove_dead(*holder, file);
  }
  return nullptr;
}

Lease::Lease(std::filesystem::path file, int descriptor)
    : file_(std::move(file)), descriptor_(descriptor) {
  // On a full disk it stays empty, and others go by the heartbeat alone.
  dprintf(descriptor_, "%s %d\n", process_table().c_str(), getpid());
  fsync(descriptor_);
  heartbeat_ = std::jthread([descriptor](std::stop_token const& stop) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any waiting;
    while (!waiting.wait_for(lock, stop, time_between_beats, [&] { return stop.stop_requested(); }))
      futimens(descriptor, nullptr);
  });
}

Lease::~Lease() {
  heartbeat_ = {};
  if (is_held()) unlink(file_.c_str());
  close(descriptor_);
}

bool Lease::is_held() const { return is_still_at(descriptor_, file_); }

void Lease::follow(std::filesystem::path const& folder) { file_ = folder / lease_name; }

bool is_still_at(int descriptor, std::filesystem::path const& path) {
  struct stat held {};
  struct stat there {};
  // A file server that fails to answer has not said that the file has gone.
  if (stat(path.c_str(), &there) != 0) return errno != ENOENT && errno != ENOTDIR;
  if (fstat(descriptor, &held) != 0) return errno != ESTALE;
  return held.st_dev == there.st_dev && held.st_ino == there.st_ino;
}

}  // namespace keel
