#pragma once

#include <array>
#include <string>
#include <vector>

#include "plan/compile.hpp"
#include "plan/report/kernel_choices.hpp"

namespace keel {

/// In the order of Part.
constexpr std::array<char const*, 6> part_names = {"parameters",  "gradients", "optimizer_state",
                                                   "activations", "buffers",   "scratch"};
using PartBytes = std::array<std::int64_t, part_names.size()>;

/// A part's name with spaces, for people.
std::string part_label(std::size_t part);

struct NamedBytes {
  std::string name;
  std::int64_t bytes = 0;
};

/// All the runs of one collective in a step.
struct Traffic {
  std::string label;
  std::string kind;
  std::string axis;
  std::int64_t calls = 0;
  std::int64_t bytes = 0;       // of the whole tensor, in one call
  std::int64_t sent_bytes = 0;  // by this rank, in all calls
};

/// The figures of one rank, which stand for all of `ranks`.
struct RankSummary {
  std::vector<int> ranks;
  ArenaSizes arenas;
  PartBytes parts = {};             // on the device, at its peak
  std::int64_t unused_bytes = 0;    // of the device arena at that peak: gaps between buffers
  std::vector<NamedBytes> largest;  // temporary tensors at the peak
  std::vector<PartBytes> timeline;  // live device bytes at each instruction
  std::vector<Traffic> traffic;
};

struct PlanSummary {
  std::vector<RankSummary> ranks;  // one for each set of ranks with the same figures
  std::int64_t parameters = 0;
  double flops = 0;
  double recompute_flops = 0;
  double pipeline_bubble = 0;
  PipelineSchedule schedule;
  std::vector<ChosenKernel> kernels = {};
};

RankSummary summarize(Program const& program, Mesh const& mesh);
/// Also verifies the plans, since it has them all at hand.
PlanSummary summarize(Compiler const& compiler);

/// What a rank sends in a step, for each axis of several ranks.
std::vector<NamedBytes> sent_by_axis(RankSummary const& rank, Mesh const& mesh);

/// Several lines: the arenas, their parts and the largest tensors.
std::string to_string(RankSummary const& rank);

}  // namespace keel
