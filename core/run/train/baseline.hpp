#pragma once

#include <filesystem>
#include <string>

#include "run/experiment/evaluation.hpp"

// baseline.json: the evaluation of a run's first weights.
namespace keel {

void write_baseline(std::filesystem::path const& run_dir, Figures const& figures);

/// Renames it to baseline.N.json, for a run whose validation data is no longer the same.
void set_baseline_aside(std::filesystem::path const& run_dir);

/// A table of each figure before and after. Empty without a baseline.
std::string before_and_after(std::filesystem::path const& run_dir, Figures const& after);

}  // namespace keel
