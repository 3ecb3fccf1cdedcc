#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "run/experiment/evaluation.hpp"
#include "run/train/tensorboard.hpp"

namespace keel {

/// An open file, closed when this goes.
class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  ~Descriptor();
  Descriptor(Descriptor const&) = delete;
  Descriptor& operator=(Descriptor const&) = delete;

  int number() const { return number_; }

 private:
  int number_;
};

/// Keeps other jobs out of a run folder, which it makes if need be. The operating system holds the
/// lock, so it ends with the process, however that ends.
class RunLock {
 public:
  /// Throws an InputError if another job has it.
  explicit RunLock(std::filesystem::path const& run_dir);

  /// False on a file system without locks.
  bool held() const { return held_; }

 private:
  Descriptor file_;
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
  std::filesystem::path path_;
  Descriptor file_;
  EventFile events_;
};

struct RunStatus {
  std::string status;  // running, stopped or finished
  std::int64_t step = 0;
  std::int64_t steps = 0;
  std::string reason = {};  // why it stopped
};

void write_status(std::filesystem::path const& run_dir, RunStatus const& status);

/// A number in JSON that reads back as the same bits; null if it is not finite.
std::string json_number(double value);

}  // namespace keel
