#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include "base/file.hpp"
#include "run/train/lease.hpp"

namespace keel {

/// Rank 0's hold on a run folder, which it makes if need be. It keeps other jobs out with a lock of
/// the operating system's, which ends with the process however that ends, and with a Lease.
class RunFolder {
 public:
  /// Throws an InputError if another job has the lock.
  explicit RunFolder(std::filesystem::path dir);
  ~RunFolder();
  RunFolder(RunFolder const&) = delete;
  RunFolder& operator=(RunFolder const&) = delete;

  std::filesystem::path const& path() const { return dir_; }

  /// False once the folder has been removed, renamed or taken over: what is at its path may be
  /// another job's.
  bool is_in_place() const;
  /// Follows it to its new name or, if it has gone, moves to a new folder beside it.
  void relocate();

  /// Whether `keel stop` has asked this job to end.
  bool is_asked_to_stop() const;

 private:
  void take_lock();

  std::filesystem::path dir_;
  std::optional<File> lock_;
  std::unique_ptr<Lease> lease_;  // null only if the lock holds and the folder is read-only
  int anchor_ = -1;  // a descriptor of the lock's file, which follows it wherever it goes
};

bool has_had_a_job(std::filesystem::path const& run_dir);

/// Asks the job in a run folder, on any host, to save and end, and waits until it has. False if
/// there is none.
bool stop_job(std::filesystem::path const& run_dir,
              std::function<void(std::string const&)> const& say);

}  // namespace keel
