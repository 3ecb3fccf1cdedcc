#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <string>

#include "run/train/log_file.hpp"
#include "run/train/step_record.hpp"
#include "run/train/tensorboard.hpp"

namespace keel {

/// Writes metrics.jsonl and the TensorBoard events.
class MetricsLog {
 public:
  /// Drops the lines of the steps after `last_step`, which are about to be run again.
  MetricsLog(std::filesystem::path const& run_dir, std::int64_t last_step);

  /// If this throws, the record is kept for the next call.
  void write(StepRecord const& record);
  /// Call this before a checkpoint appears, so that no crash can leave the log behind it. Another
  /// thread may.
  void sync() { lines_.sync(); }

 private:
  LogFile lines_;
  EventFile events_;
};

/// Drops the lines after `last_step`. A log that would lose them all is kept as metrics.N.jsonl
/// instead, and that path returned.
std::filesystem::path cut_log(std::filesystem::path const& run_dir, std::int64_t last_step);

/// Copies the log to a new metrics.N.jsonl.
std::filesystem::path copy_log(std::filesystem::path const& run_dir);

/// A figure at those of `steps` whose lines have it; NaN where it was not finite.
std::map<std::int64_t, double> logged_figure(std::filesystem::path const& run_dir,
                                             std::string const& figure,
                                             std::set<std::int64_t> const& steps);

}  // namespace keel
