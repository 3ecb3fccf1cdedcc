#pragma once

#include <functional>
#include <memory>

#include "comm/world.hpp"
#include "plan/compile.hpp"

// Whether a job fits, and at which train.micro_batch it would.
namespace keel {

/// How much of the free memory a micro-batch that Keel chooses may fill.
constexpr double usable_share = 0.95;

/// What `ranks` on one host may fill of its `free` bytes, leaving each room for its libraries.
std::int64_t usable_host_memory(std::int64_t free, int ranks, double share = usable_share);

/// The largest micro-batch below the job's that `fits`, or 0. Of those that make as many passes, it
/// is the smallest.
std::int64_t smaller_micro_batch(Job const& job, std::function<bool(Compiler const&)> const& fits,
                                 int plans_at_once = 1);

/// The job with this micro-batch. It is given only if the spec leaves that open.
using Resize = std::function<Job(std::int64_t micro_batch)>;

/// For a job that no choice of its recompute strategy fits into the budget, it takes a smaller
/// micro-batch or names it in a refusal.
std::unique_ptr<Compiler> compile_within_budget(Job const& job, Resize const& resize = {},
                                                int plans_at_once = 1);

/// Collective. The job's micro-batch if each rank's program fills at most `share` of what its host
/// and its GPU have free; else the largest that does; else 1.
std::int64_t micro_batch_at_hand(Program const& program, Job const& job, World const& world,
                                 double share);

/// Collective. Refuses a job unless each rank's program fits its host and its GPU.
void require_memory(Program const& program, Job const& job, World const& world);

}  // namespace keel
