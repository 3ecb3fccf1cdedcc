#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <set>
#include <string>

#include "base/file.hpp"
#include "run/train/lease.hpp"
#include "run/train/metrics_log.hpp"

namespace keel {

/// Shows the user a line.
using Say = std::function<void(std::string const&)>;

struct RunStatus {
  std::string status;  // running, stopped or finished
  std::int64_t step = 0;
  std::int64_t steps = 0;
  std::string reason = {};  // why it stopped
};

/// Rank 0's hold on a run folder, which it makes if need be. It keeps other jobs out with a lock of
/// the operating system's, which ends with the process however that ends, and with a Lease.
class RunFolder {
 public:
  /// Throws an InputError if another job has the lock.
  RunFolder(std::filesystem::path dir, Say say);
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

  /// For a job that carries on after `step`, and may have to log that one again.
  void open_log(std::int64_t step, bool logs_it_again);
  void log(StepRecord const& record);
  /// Any thread may call this one.
  void sync_log();
  void set_status(RunStatus const& status);

  /// Does a chore that a run can go on without. A failure is a warning, once until it has worked.
  void attempt(std::string const& chore, std::function<void()> const& work);

 private:
  void take_lock();

  std::filesystem::path dir_;
  Say say_;
  std::optional<File> lock_;
  std::unique_ptr<Lease> lease_;  // null only if the lock holds and the folder is read-only
  int anchor_ = -1;  // a descriptor of the lock's file, which follows it wherever it goes
  std::optional<MetricsLog> log_;
  std::set<std::string> failing_;
};

/// Asks the job in a run folder, on any host, to save and end, and waits until it has. False if
/// there is none.
bool stop_job(std::filesystem::path const& run_dir, Say const& say);

}  // namespace keel
