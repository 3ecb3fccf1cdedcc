#include "plan/compile.hpp"

#include <algorithm>
#include <map>

#include "graph/measures.hpp"
#include "plan/rank/allocate.hpp"
#include "plan/rank/schedule.hpp"
#include "plan/step/passes.hpp"
#include "plan/step/recompute.hpp"
#include "plan/verify/representatives.hpp"
#include "plan/verify/verify.hpp"

namespace keel {
namespace {

Design make_design(Job job) {
  auto policies = make_policies(job);
  auto arrangement = arrange(job);
  auto sharding = propagate(job, arrangement);
  auto buckets = make_buckets(job, policies, arrangement, sharding);
  return {std::move(job), std::move(policies), std::move(arrangement), std::move(sharding),
          std::move(buckets)};
}

/// Everything that shapes the arithmetic. The passes after it only clone, copy and place.
std::vector<StepGraph> make_stages(Design const& design, Purpose purpose) {
  auto step = forward_pass(design, purpose);
  if (purpose == Purpose::train) step = differentiate(std::move(step), design);
  step = fuse(shard(step, design));
  if (purpose != Purpose::predict) step = make_token_regions(std::move(step), design);
  return cut_into_stages(std::move(step), design);
}

std::optional<Plan> Program::*plan_for(Purpose purpose) {
  switch (purpose) {
    case Purpose::train: return &Program::train;
    case Purpose::evaluate: return &Program::evaluate;
    case Purpose::predict: return &Program::predict;
    default: return &Program::count;
  }
}

ArenaSizes larger(ArenaSizes const& a, ArenaSizes const& b) {
  return {std::max(a.device, b.device), std::max(a.host, b.host), std::max(a.disk, b.disk)};
}

}  // namespace

struct Compiler::Shared {
  explicit Shared(Job job)
      : design(make_design(std::move(job))),
        timetable(make_timetable(design.arrangement.order, design.arrangement.chunks)) {
    auto const purpose = design.job.purpose;
    stages[purpose] = make_stages(design, purpose);
    if (purpose == Purpose::train) {
      stages[Purpose::evaluate] = make_stages(design, Purpose::evaluate);
      if (!has_one_count(design.job.graph)) {
        stages[Purpose::count] = make_stages(design, Purpose::count);
      }
      representatives = find_representatives(design, stages);
      choose_what_to_keep();
    }
    // Partitioning may have told more ranks apart.
    representatives = find_representatives(design, stages);
  }

  Seat seat_of(int rank) const {
    return {design.job.mesh.degrees(), design.job.mesh.coordinates(rank)};
  }

  Plan plan(StepGraph const& stage, Storage const& storage, Purpose purpose) const {
    return allocate(schedule(stage, design, timetable, storage, purpose).plan);
  }

  /// One rank for each set of a stage's ranks that may need different amounts of memory.
  std::vector<Storage> distinct_ranks(int stage) const {
    std::vector<Storage> storages;
    for (int rank = 0; rank < std::ssize(representatives); ++rank) {
      auto const seat = seat_of(rank);
      if (representatives[rank] == rank && design.arrangement.stage_at(seat.coordinates) == stage) {
        storages.push_back(make_storage(design, seat));
      }
    }
    return storages;
  }

  void choose_what_to_keep() {
    std::optional<DoesNotFit> worst;
    for (int index = 0; index < design.arrangement.stages; ++index) {
      std::vector<Storage> storages;
      std::int64_t evaluation = 0;
      auto const peak = [&](StepGraph const& candidate) {
        if (storages.empty()) {
          storages = distinct_ranks(index);
          for (auto const& storage : storages) {
            auto const& stage = stages[Purpose::evaluate][index];
            evaluation =
                std::max(evaluation, plan(stage, storage, Purpose::evaluate).arenas.device);
          }
        }
        auto most = evaluation;
        for (auto const& storage : storages) {
          most = std::max(most, plan(candidate, storage, Purpose::train).arenas.device);
        }
        return most;
      };
      try {
        auto& stage = stages[Purpose::train][index];
        stage = recompute(stage, design, peak);
      } catch (DoesNotFit const& refusal) {
        if (!worst || refusal.least > worst->least) worst = refusal;
      }
    }
    if (worst) throw DoesNotFit(*worst);
  }

  double flops(bool replays) const {
    auto const& job = design.job;
    Seat const whole = first_seat(std::vector(job.mesh.axes.size(), 1));
    double sum = 0;
    for (auto const& stage : stages.at(job.purpose)) {
      for (auto const& node : stage.nodes) {
        if (node.replay == replays) sum += cost_of(node, design, whole).flops;
      }
    }
    return sum * static_cast<double>(job.batching.batch) /
           static_cast<double>(job.batching.all_ranks);
  }

  Design design;
  Timetable timetable;
  std::map<Purpose, std::vector<StepGraph>> stages;
  std::vector<int> representatives;
};

Compiler::Compiler(Job job) : shared_(std::make_unique<Shared>(std::move(job))) {}

Compiler::~Compiler() = default;

Job const& Compiler::job() const { return shared_->design.job; }
Timetable const& Compiler::timetable() const { return shared_->timetable; }
int Compiler::representative(int rank) const { return shared_->representatives.at(rank); }
double Compiler::flops() const { return shared_->flops(false); }
double Compiler::recompute_flops() const { return shared_->flops(true); }

std::vector<std::string> Compiler::notes() const {
  return shared_->stages.at(job().purpose).front().notes;
}

Program Compiler::program(int rank) const {
  auto const storage = make_storage(shared_->design, shared_->seat_of(rank));
  auto program = storage.program;
  for (auto const& [purpose, stages] : shared_->stages) {
    auto scheduled =
        schedule(stages[storage.stage], shared_->design, shared_->timetable, storage, purpose);
    auto plan = allocate(std::move(scheduled.plan));
    verify_memory(plan);
    program.arenas = larger(program.arenas, plan.arenas);
    if (purpose == Purpose::train) program.update_begins = scheduled.update_begins;
    program.*plan_for(purpose) = std::move(plan);
  }
  return program;
}

void Compiler::verify(std::function<void(int rank, Program const&)> const& inspect) const {
  auto const ranks = job().mesh.ranks();
  std::map<int, Program> programs;
  for (int rank = 0; rank < ranks; ++rank) {
    if (representative(rank) != rank) continue;
    auto const& made = programs[rank] = program(rank);
    if (inspect) inspect(rank, made);
  }
  for (auto const& entry : shared_->stages) {
    auto const member = plan_for(entry.first);
    std::vector<Plan const*> plans;
    for (int rank = 0; rank < ranks; ++rank) {
      auto const& plan = programs.at(representative(rank)).*member;
      if (!plan) break;
      plans.push_back(&*plan);
    }
    if (!plans.empty()) verify_communication(plans, job().mesh);
  }
}

std::vector<Compiler::Placed> Compiler::placements() const {
  auto const& design = shared_->design;
  std::vector<Placed> placed;
  for (std::size_t tensor = 0; tensor < design.job.graph.tensors.size(); ++tensor) {
    placed.push_back({design.job.graph.tensors[tensor].name, design.sharding.tensors[tensor]});
  }
  return placed;
}

}  // namespace keel
