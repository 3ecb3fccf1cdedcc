#pragma once

#include <filesystem>
#include <keel/value.hpp>
#include <map>
#include <string>
#include <vector>

#include "run/report/chart.hpp"

namespace keel {

/// What a run has written to its folder so far.
struct RunRecord {
  std::string name;
  /// Each number of metrics.jsonl by step, and `throughput`. A null there is NaN here.
  std::map<std::string, std::vector<html::Chart::Point>> metrics;
  std::int64_t last_step = 0;
  std::int64_t skipped_steps = 0;
  Value status;  // these three are null if their files are missing
  Value profile;
  Value spec;
};

/// Works on a run that is still going. Its name is the path as given.
RunRecord read_run_record(std::filesystem::path const& run_dir);

}  // namespace keel
