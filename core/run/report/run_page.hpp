#pragma once

#include <string>
#include <vector>

#include "run/report/run_record.hpp"

namespace keel {

/// One self-contained HTML page that draws the runs together.
std::string run_page(std::vector<RunRecord> const& runs);

}  // namespace keel
