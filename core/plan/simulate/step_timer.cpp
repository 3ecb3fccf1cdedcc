#include "plan/simulate/step_timer.hpp"

#include <algorithm>

namespace keel {

Pace flops_pace() {
  return {[](Plan const&, Instruction const& instruction) {
    auto const* call = std::get_if<Call>(&instruction.action);
    return call == nullptr ? 0 : call->signature->flops;
  }};
}

std::vector<int> first_ranks(Compiler const& compiler) {
  auto const& mesh = compiler.job().mesh;
  auto const axis = compiler.stage_axis();
  std::vector<int> ranks{0};
  for (auto coordinates = mesh.coordinates(0);
       axis >= 0 && ++coordinates[axis] < mesh.axes[axis].degree;)
    ranks.push_back(mesh.rank_at(coordinates));
  return ranks;
}

StepTimer::StepTimer(Compiler const& compiler, Pace pace, std::optional<TypicalStep> const& typical)
    : compiler_(compiler),
      typical_(typical),
      ranks_(first_ranks(compiler)),
      simulator_(compiler.job().mesh, std::move(pace)) {}

void StepTimer::add(int rank, Program const& program) {
  if (std::ranges::count(ranks_, rank) == 0) return;
  auto const& plan = program.plan();
  trace_of_[rank] = typical_ ? simulator_.add(as_in(*typical_, plan)) : simulator_.add(plan);
}

std::vector<RankTime> StepTimer::stages() {
  auto missing = ranks_;
  std::erase_if(missing, [&](int rank) { return trace_of_.contains(rank); });
  compiler_.sketch(missing, [&](int rank, Program const& program) { add(rank, program); });
  std::vector<int> traces;
  for (auto const rank : ranks_) traces.push_back(trace_of_.at(rank));
  return simulator_.time(compiler_.stage_axis(), traces);
}

double step_seconds(std::vector<RankTime> const& stages) {
  return std::ranges::max_element(stages, {}, &RankTime::end)->end;
}

double idle_share(std::vector<RankTime> const& stages) {
  auto const step = step_seconds(stages);
  double idle = 0;
  for (auto const& stage : stages) idle += stage.idle + step - stage.end;
  return step == 0 ? 0 : idle / (step * static_cast<double>(stages.size()));
}

}  // namespace keel
