#pragma once

#include <filesystem>
#include <string>

#include "plan/report/summary.hpp"

namespace keel {

struct Forecast;

/// One self-contained HTML file: each rank's memory over the step, its traffic, the pipeline and,
/// with a forecast, where the time goes.
void write_plan_page(PlanSummary const& plan, std::string const& title,
                     std::filesystem::path const& file, Forecast const* forecast = nullptr);

}  // namespace keel
