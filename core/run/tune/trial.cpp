#include "run/tune/trial.hpp"

#include <algorithm>

#include "plan/packing/packing.hpp"
#include "plan/report/allowances.hpp"
#include "plan/simulate/machine_pace.hpp"
#include "plan/simulate/step_timer.hpp"
#include "run/experiment/experiment.hpp"

namespace keel {
namespace {

constexpr std::int64_t work_of_a_spec = 500;  // to read it, in instructions
/// What the passes before scheduling take for each of a model's nodes, in instructions.
constexpr std::int64_t work_of_a_node = 25;
/// The instructions for each of a model's nodes and each micro-batch that is written out.
constexpr std::int64_t instructions_of_a_node = 8;

/// Without a pipeline, a budget's probes are only scheduled and allocated, which takes less than
/// half as long as other plans of their length. At the full price, a deep model's would be given
/// up.
constexpr std::int64_t discount_of_a_budget = 3;

struct OutOfWork {};

std::int64_t stages_of(Mesh const& mesh) {
  std::int64_t stages = 1;
  for (auto const& axis : mesh.axes) stages *= axis.layout->fills_a_pipeline ? axis.degree : 1;
  return stages;
}

/// A pipeline's loop is planned at several lengths, of which the compiler reports one. And a
/// collective has a count for each member.
std::int64_t work_of_an_instruction(Mesh const& mesh) {
  constexpr int many_members = 256;
  bool const is_wide =
      std::ranges::any_of(mesh.axes, [](auto const& axis) { return axis.degree >= many_members; });
  return stages_of(mesh) > 1 || is_wide ? 2 : 1;
}

/// Verifying plans several ranks of each stage, and more where they take turns at the tokens.
std::int64_t plans_to_verify(Mesh const& mesh) { return token_axis(mesh) == nullptr ? 3 : 6; }

}  // namespace

double work_of_a_trial(std::int64_t nodes, Mesh const& mesh, int micro_batches) {
  constexpr std::int64_t written_out_for_a_stage = 5;
  auto const written_out =
      std::min<std::int64_t>(micro_batches, written_out_for_a_stage * stages_of(mesh));
  return static_cast<double>(instructions_of_a_node * nodes * written_out *
                             work_of_an_instruction(mesh) * (1 + plans_to_verify(mesh)));
}

TrialPlanner::TrialPlanner(Experiment const& experiment, TuningTask const& task,
                           SearchSpace const& space, ExampleSizes const& sizes)
    : experiment_(experiment), task_(task), space_(space), sizes_(sizes) {}

std::shared_ptr<Compiler const> TrialPlanner::compile(Trial const& trial) {
  auto document = task_.load(trial.candidate.overrides);
  document.settings = with_defaults(document.settings, experiment_.defaults());
  work_ += work_of_a_spec;
  auto const spec = read_spec(document, experiment_.catalog());
  auto job = experiment_.job(spec, task_.ranks, task_.machine.target);
  work_ += work_of_a_node * std::ssize(job.graph.nodes);
  auto const weight = work_of_an_instruction(job.mesh);
  bool const has_budget = space_.strategies()[trial.setting.strategy].has_budget();
  auto const discount = has_budget && stages_of(job.mesh) == 1 ? discount_of_a_budget : 1;
  auto const meter = [this, weight, discount](std::int64_t instructions) {
    work_ += weight * instructions / discount;
    if (static_cast<double>(work_) > limit_) throw OutOfWork{};
  };
  return std::make_shared<Compiler const>(std::move(job), meter, plans_for_all_cores());
}

Trial TrialPlanner::timed(Setting const& setting) {
  auto budget = task_.room();
  Job const bare{.mesh = space_.mesh(setting.layout), .target = task_.machine.target};
  for (auto const& assumed : library_allowances(bare)) budget -= assumed.bytes;
  Trial trial{setting, {task_.pinned}};
  auto& candidate = trial.candidate;
  for (auto& own : space_.overrides(setting, std::max<std::int64_t>(budget, 1)))
    candidate.overrides.push_back(std::move(own));

  auto const compiler = compile(trial);
  auto const& job = compiler->job();
  StepTimer timer(*compiler, machine_pace(task_.machine, experiment_.spec().train, job.mesh),
                  typical_step(*compiler, sizes_));
  compiler->sketch(first_ranks(*compiler), [&](int rank, Program const& program) {
    candidate.need.add(program.plan().arenas, job);
    timer.add(rank, program);
    trial.work += work_of_an_instruction(job.mesh) * std::ssize(program.plan().instructions);
  });
  candidate.step_seconds = step_seconds(timer.stages());
  if (space_.strategies()[setting.strategy].has_budget()) trial.compiler = compiler;
  return trial;
}

std::optional<Trial> TrialPlanner::plan(Setting const& setting, double limit) {
  limit_ = limit;
  try {
    return timed(setting);
  } catch (OutOfWork const&) {
    return std::nullopt;
  }
}

bool TrialPlanner::verify(Trial& trial, double limit) {
  limit_ = limit;
  try {
    auto const compiler = trial.compiler ? trial.compiler : compile(trial);
    compiler->verify([&](int, Program const& program) {
      trial.candidate.need.add(program.arenas, compiler->job());
    });
    return true;
  } catch (OutOfWork const&) {
    return false;
  }
}

std::int64_t TrialPlanner::work_to_verify(Trial const& trial) const {
  return plans_to_verify(space_.mesh(trial.setting.layout)) * trial.work;
}

}  // namespace keel
