#pragma once

#include <memory>

#include "comm/world.hpp"
#include "plan/compile.hpp"

// Both refusals name the largest train.micro_batch that would fit.
namespace keel {

/// Refuses a job that no choice of its recompute strategy fits into the budget.
std::unique_ptr<Compiler> compile_within_budget(Job const& job);

/// Collective. Refuses a job unless each rank's program fits its host and its GPU.
void require_memory(Program const& program, Job const& job, World const& world);

}  // namespace keel
