#include "run/train/run_folder.hpp"

#include <fmt/core.h>

#include <charconv>
#include <fstream>
#include <thread>

#include "base/text_file.hpp"
#include "spec/json.hpp"

namespace keel {
namespace {

namespace fs = std::filesystem;

constexpr char const* metrics_name = "metrics.jsonl";

File open_lock_file(fs::path const& run_dir) {
  try {
    fs::create_directories(run_dir);
    return File::open_or_create(run_dir / ".lock");
  } catch (std::system_error const& error) {
    throw InputError({run_dir}, fmt::format("cannot write to this folder ({}). Set output.dir.",
                                            error.code().message()));
  }
}

/// The length of the whole lines up to `last_step`'s.
std::int64_t bytes_to_keep(fs::path const& log, std::int64_t last_step) {
  constexpr std::string_view key = "\"step\":";
  std::ifstream stream(log, std::ios::binary);
  std::int64_t bytes = 0;
  std::int64_t step = 0;
  for (std::string line; step < last_step && std::getline(stream, line) && !stream.eof();) {
    if (auto const at = line.find(key); at != std::string::npos) {
      auto const digits = std::min(line.find_first_not_of(' ', at + key.size()), line.size());
      std::from_chars(line.data() + digits, line.data() + line.size(), step);
    }
    if (step <= last_step) bytes += std::ssize(line) + 1;
  }
  return bytes;
}

}  // namespace

RunLock::RunLock(fs::path const& run_dir) : file_(open_lock_file(run_dir)) {
  // A job that was just killed keeps the lock until its memory is freed.
  constexpr int attempts = 20;
  for (int attempt = 0; attempt < attempts; ++attempt) {
    auto const lock = file_.try_lock();
    held_ = lock == File::Lock::held;
    if (lock != File::Lock::taken_by_another) return;
    std::this_thread::sleep_for(std::chrono::milliseconds(25));
  }
  throw InputError({run_dir},
                   "another job is running in this folder and holds its lock. Stop that job, or "
                   "set another output.dir.");
}

MetricsLog::MetricsLog(fs::path const& run_dir, std::int64_t last_step)
    : file_(File::open_or_create(run_dir / metrics_name)), events_(run_dir, last_step + 1) {
  cut(run_dir, last_step);
}

void MetricsLog::cut(fs::path const& run_dir, std::int64_t last_step) {
  auto const log = run_dir / metrics_name;
  if (fs::exists(log)) fs::resize_file(log, bytes_to_keep(log, last_step));
}

void MetricsLog::write(StepRecord const& record) {
  Figures figures = {{"loss", record.state.loss},
                     {"grad_norm", record.state.gradient_norm},
                     {"lr", record.learning_rate}};
  if (record.loss_scale) figures.emplace_back("loss_scale", *record.loss_scale);
  figures.insert(figures.end(), record.validation.begin(), record.validation.end());

  auto line = fmt::format("{{\"step\": {}", record.step);
  for (auto const& [name, value] : figures) {
    line += fmt::format(", {}: {}", to_string(Value(name)), json_number(value));
  }
  line +=
      fmt::format(", \"tokens\": {}, \"seconds\": {}{}}}\n", record.tokens,
                  json_number(record.seconds), record.state.skip != 0 ? ", \"skipped\": true" : "");
  file_.append(line);

  figures.emplace_back("tokens_per_second", static_cast<double>(record.tokens) / record.seconds);
  events_.write(record.step, figures);
}

void MetricsLog::sync() { file_.sync(); }

void write_status(fs::path const& run_dir, RunStatus const& status) {
  auto const reason =
      status.reason.empty() ? "" : ", \"reason\": " + to_string(Value(status.reason));
  write_text_file(run_dir / "status.json",
                  fmt::format("{{\"status\": \"{}\", \"step\": {}, \"steps\": {}{}}}\n",
                              status.status, status.step, status.steps, reason));
}

}  // namespace keel
