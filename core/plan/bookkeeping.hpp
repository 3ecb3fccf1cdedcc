#pragma once

#include "plan/program.hpp"
#include "plan/step/step_graph.hpp"

// The host memory that describing a step takes, outside the arenas. It grows with a model's nodes
// and not with their sizes, and reaches tens of MiB for a deep one with LoRA.
namespace keel {

std::int64_t bookkeeping_bytes(Graph const& graph);
std::int64_t bookkeeping_bytes(StepGraph const& step);
/// With what the scheduler and a checkpoint's manifest add for it.
std::int64_t bookkeeping_bytes(Program const& program);

}  // namespace keel
