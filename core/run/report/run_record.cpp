#include "run/report/run_record.hpp"

#include <cmath>
#include <fstream>

#include "base/values.hpp"
#include "spec/json.hpp"
#include "store/checkpoint.hpp"
#include "store/checkpoint_folder.hpp"

namespace keel {
namespace {

namespace fs = std::filesystem;
using Kind = Value::Kind;

Value parse_step(std::string const& line) {
  try {
    auto value = parse_json(line, "");
    constexpr auto most_steps = std::int64_t{1} << 48;
    auto const step = value["step"].integer();
    return step >= 0 && step < most_steps ? value : Value();
  } catch (InputError const&) {
    return {};
  }
}

void add_step(RunRecord& run, Value const& figures) {
  run.last_step = figures["step"].integer();
  run.skipped_steps += figures["skipped"] == true ? 1 : 0;
  auto const step = static_cast<double>(run.last_step);
  for (auto const& [name, value] : figures.entries()) {
    if (name == "step" || (!is_number(value) && !value.is_null())) continue;
    run.metrics[name].push_back({step, value.is_null() ? std::nan("") : value.number()});
  }
  if (is_number(figures["tokens"]) && is_number(figures["seconds"])) {
    run.metrics["throughput"].push_back(
        {step, figures["tokens"].number() / figures["seconds"].number()});
  }
}

void read_metrics(RunRecord& run, fs::path const& file) {
  std::ifstream stream(file, std::ios::binary);
  if (!stream) {
    throw InputError(
        {file.parent_path().string()},
        "there is no readable metrics.jsonl here. Name the folder of a run, its output.dir.");
  }
  int number = 0;
  for (std::string line; std::getline(stream, line);) {
    ++number;
    if (line.find_first_not_of(" \t\r") == std::string::npos) continue;
    auto const figures = parse_step(line);
    // A running job may be in the middle of its last line.
    if (figures.is_null() && stream.eof()) break;
    if (figures.is_null())
      throw InputError({file.string(), number},
                       "this line is not a JSON object with a step. Mend or remove it.");
    add_step(run, figures);
  }
}

Value read_if_there(fs::path const& file) {
  std::error_code ignored;
  return fs::is_regular_file(file, ignored) ? read_json(file) : Value();
}

/// Checkpoints can be damaged, or pruned at this very moment, and the curves do not need them.
Value read_saved_spec(fs::path const& run_dir) {
  for (auto const& checkpoint : checkpoints_in(run_dir)) {
    try {
      return read_json(checkpoint / checkpoint_files::spec);
    } catch (InputError const&) {
      continue;
    }
  }
  return {};
}

}  // namespace

RunRecord read_run_record(fs::path const& run_dir) {
  auto path = run_dir.lexically_normal();
  if (path == ".") path = fs::current_path().filename();
  RunRecord run{.name = (path.has_filename() ? path : path.parent_path()).string()};
  read_metrics(run, run_dir / "metrics.jsonl");
  run.status = read_if_there(run_dir / "status.json");
  run.profile = read_if_there(run_dir / "profile.json");
  run.spec = read_saved_spec(run_dir);
  return run;
}

}  // namespace keel
