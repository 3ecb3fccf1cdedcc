#include "plan/describe.hpp"

#include <fmt/core.h>

#include "base/units.hpp"
#include "graph/queries.hpp"
#include "plan/compile.hpp"

namespace keel {

std::int64_t active_parameter_count(Graph const& graph) {
  auto count = parameter_count(graph);
  for (auto const& parameter : graph.parameters) {
    if (parameter.experts == 0) continue;
    auto const each = elements(graph.tensors[parameter.tensor].type.shape) / parameter.experts;
    count -= each * (parameter.experts - parameter.active_experts);
  }
  return count;
}

std::string describe(Job const& job) {
  std::string axes;
  for (auto const& axis : job.mesh.axes) {
    if (axis.degree == 1) continue;
    axes += fmt::format("{}{} {}", axes.empty() ? " (" : " × ", axis.name, axis.degree);
  }
  auto const total = static_cast<double>(parameter_count(job.graph));
  auto const active = static_cast<double>(active_parameter_count(job.graph));
  return fmt::format("{} parameters{} in {} on {}{}", format_count(total),
                     active == total ? "" : fmt::format(" ({} active)", format_count(active)),
                     to_string(job.precision), counted(job.mesh.ranks(), "rank"),
                     axes.empty() ? "" : axes + ")");
}

std::string name_of(Collective::Kind kind) {
  constexpr char const* names[] = {"all_reduce", "all_gather", "reduce_scatter",
                                   "all_to_all", "send",       "receive"};
  return names[static_cast<int>(kind)];
}

std::string describe(Instruction const& instruction) {
  if (auto const* call = std::get_if<Call>(&instruction.action)) return call->signature->label;
  if (auto const* collective = std::get_if<Collective>(&instruction.action)) {
    return name_of(collective->kind) + " of " + collective->label;
  }
  return std::holds_alternative<Copy>(instruction.action) ? "a copy" : "a wait";
}

}  // namespace keel
