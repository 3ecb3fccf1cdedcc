#include "run/train/run_folder.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <unistd.h>

#include <charconv>
#include <cmath>
#include <cstring>
#include <fstream>
#include <thread>

#include "base/text_file.hpp"

namespace keel {
namespace {

namespace fs = std::filesystem;

constexpr char const* metrics_name = "metrics.jsonl";

int open_lock_file(fs::path const& run_dir) {
  std::error_code error;
  fs::create_directories(run_dir, error);
  int const file =
      error ? -1 : open((run_dir / ".lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  if (file < 0) {
    throw InputError({run_dir}, fmt::format("cannot write to this folder ({}). Set output.dir.",
                                            error ? error.message() : std::strerror(errno)));
  }
  return file;
}

[[noreturn]] void cannot_write(fs::path const& file) {
  throw std::system_error(errno, std::generic_category(), "cannot write " + file.string());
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

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

RunLock::RunLock(fs::path const& run_dir) : file_(open_lock_file(run_dir)) {
  // A job that was just killed keeps the lock until its memory is freed.
  constexpr int attempts = 20;
  for (int attempt = 0; attempt < attempts; ++attempt) {
    held_ = flock(file_.number(), LOCK_EX | LOCK_NB) == 0;
    if (held_ || errno != EWOULDBLOCK) return;
    std::this_thread::sleep_for(std::chrono::milliseconds(25));
  }
  throw InputError({run_dir},
                   "another job is running in this folder and holds its lock. Stop that job, or "
                   "set another output.dir.");
}

MetricsLog::MetricsLog(fs::path const& run_dir, std::int64_t last_step)
    : path_(run_dir / metrics_name),
      file_(open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666)),
      events_(run_dir, last_step + 1) {
  if (file_.number() < 0) cannot_write(path_);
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
  for (std::string_view rest = line; !rest.empty();) {
    auto const written = ::write(file_.number(), rest.data(), rest.size());
    if (written < 0) cannot_write(path_);
    rest.remove_prefix(written);
  }

  figures.emplace_back("tokens_per_second", static_cast<double>(record.tokens) / record.seconds);
  events_.write(record.step, figures);
}

void MetricsLog::sync() {
  if (fsync(file_.number()) != 0) cannot_write(path_);
}

void write_status(fs::path const& run_dir, RunStatus const& status) {
  auto const reason =
      status.reason.empty() ? "" : ", \"reason\": " + to_string(Value(status.reason));
  write_text_file(run_dir / "status.json",
                  fmt::format("{{\"status\": \"{}\", \"step\": {}, \"steps\": {}{}}}\n",
                              status.status, status.step, status.steps, reason));
}

std::string json_number(double value) {
  return std::isfinite(value) ? fmt::format("{}", value) : "null";
}

}  // namespace keel
