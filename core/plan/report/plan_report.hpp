#pragma once

#include <string>

#include "plan/report/summary.hpp"

namespace keel {

struct PlanDetails {
  bool placements = false;
  bool collectives = false;
};

/// What `keel plan` prints.
std::string plan_as_text(Compiler const& compiler, PlanSummary const& summary, PlanDetails details);

/// What `keel plan --json` prints.
Value plan_as_value(Compiler const& compiler, PlanSummary const& summary, PlanDetails details);

}  // namespace keel
