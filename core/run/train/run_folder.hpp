#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "base/file.hpp"
#include "run/experiment/evaluation.hpp"
#include "run/train/tensorboard.hpp"

namespace keel {

/// Keeps other jobs out of a run folder, which it makes if need be. The operating system holds the
/// lock, so it ends with the process, however that ends.
class RunLock {
 public:
  /// Throws an InputError if another job has it.
  explicit RunLock(std::filesystem::path const& run_dir);

  /// False on a file system without locks.
  bool held() const { return held_; }

 private:
  File file_;
  bool held_ = false;
};

struct StepRecord {
  std::int64_t step = 0;
  StepState state;
  double learning_rate = 0;
  std::int64_t tokens = 0;
  double seconds = 0;
  std::optional<float> loss_scale;  // the one that the step ran with, in fp16
  Figures validation;
};

/// Writes metrics.jsonl and the TensorBoard events.
class MetricsLog {
 public:
  /// Drops the lines of the steps after `last_step`, which are about to be run again.
  MetricsLog(std::filesystem::path const& run_dir, std::int64_t last_step);

  /// Only drops those lines.
  static void cut(std::filesystem::path const& run_dir, std::int64_t last_step);

  void write(StepRecord const& record);
  /// Call this before a checkpoint, so that no crash can leave the log behind it.
  void sync();

 private:
  File file_;
  EventFile events_;
};

struct RunStatus {
  std::string status;  // running, stopped or finished
  std::int64_t step = 0;
  std::int64_t steps = 0;
  std::string reason = {};  // why it stopped
};

void write_status(std::filesystem::path const& run_dir, RunStatus const& status);

}  // namespace keel
