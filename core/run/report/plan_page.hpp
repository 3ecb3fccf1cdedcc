#pragma once

#include <filesystem>
#include <string>

#include "plan/report/summary.hpp"

namespace keel {

/// One self-contained HTML file: each rank's memory over the step, its traffic and the pipeline.
void write_plan_page(PlanSummary const& plan, std::string const& title,
                     std::filesystem::path const& file);

}  // namespace keel
