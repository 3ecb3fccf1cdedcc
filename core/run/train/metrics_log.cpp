#include "run/train/metrics_log.hpp"

#include <fmt/core.h>

#include <charconv>
#include <cmath>
#include <fstream>

#include "base/values.hpp"
#include "spec/json.hpp"

namespace keel {
namespace {

namespace fs = std::filesystem;

fs::path log_in(fs::path const& run_dir) { return run_dir / "metrics.jsonl"; }

/// Visits the whole lines up to `last_step`'s, with their steps.
template <class Visit>
void for_each_line(fs::path const& log, std::int64_t last_step, Visit const& visit) {
  constexpr std::string_view key = "\"step\":";
  std::ifstream stream(log, std::ios::binary);
  std::int64_t step = 0;
  for (std::string line; step < last_step && std::getline(stream, line) && !stream.eof();) {
    if (auto const at = line.find(key); at != std::string::npos) {
      auto const digits = std::min(line.find_first_not_of(' ', at + key.size()), line.size());
      std::from_chars(line.data() + digits, line.data() + line.size(), step);
    }
    if (step <= last_step) visit(step, line);
  }
}

fs::path cut_log_in(fs::path const& run_dir, std::int64_t last_step) {
  cut_log(run_dir, last_step);
  return log_in(run_dir);
}

}  // namespace

MetricsLog::MetricsLog(fs::path const& run_dir, std::int64_t last_step)
    : lines_(cut_log_in(run_dir, last_step)), events_(run_dir, last_step + 1) {}

void MetricsLog::write(StepRecord const& record) {
  auto figures = figures_of(record);
  figures.emplace_back("tokens_per_second", static_cast<double>(record.tokens) / record.seconds);
  lines_.add(log_line(record));
  events_.add(record.step, figures);
  lines_.flush();
  events_.flush();
}

fs::path cut_log(fs::path const& run_dir, std::int64_t last_step) {
  auto const log = log_in(run_dir);
  if (!fs::is_regular_file(log) || fs::is_empty(log)) return {};
  std::uintmax_t bytes = 0;
  for_each_line(log, last_step,
                [&](std::int64_t, std::string const& line) { bytes += line.size() + 1; });
  if (bytes > 0) {
    if (bytes < fs::file_size(log)) fs::resize_file(log, bytes);
    return {};
  }
  auto earlier = name_for_earlier(log_in(run_dir));
  fs::rename(log, earlier);
  return earlier;
}

fs::path copy_log(fs::path const& run_dir) {
  auto copy = name_for_earlier(log_in(run_dir));
  fs::copy_file(log_in(run_dir), copy);
  return copy;
}

std::map<std::int64_t, double> logged_figure(fs::path const& run_dir, std::string const& figure,
                                             std::set<std::int64_t> const& steps) {
  std::map<std::int64_t, double> found;
  if (steps.empty() || !fs::is_regular_file(log_in(run_dir))) return found;
  for_each_line(log_in(run_dir), *steps.rbegin(), [&](std::int64_t step, std::string const& text) {
    if (!steps.contains(step)) return;
    try {
      auto const line = parse_json(text, log_in(run_dir));
      if (has_key(line, figure)) found[step] = line[figure].is_null() ? NAN : line[figure].number();
    } catch (InputError const&) {
      // A line that someone has spoilt is no reason to refuse a resume.
    }
  });
  return found;
}

}  // namespace keel
