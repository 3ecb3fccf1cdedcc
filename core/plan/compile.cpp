#include "plan/compile.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "plan/allocate.hpp"
#include "plan/passes.hpp"
#include "plan/recompute.hpp"
#include "plan/schedule.hpp"
#include "plan/verify.hpp"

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
  return cut_into_stages(chunk_head(fuse(shard(step, design), design), design), design);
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
    if (purpose != Purpose::train) return;
    stages[Purpose::evaluate] = make_stages(design, Purpose::evaluate);
    choose_what_to_keep();
  }

  Seat seat_of(int rank) const {
    return {design.job.mesh.degrees(), design.job.mesh.coordinates(rank)};
  }

  Plan plan(StepGraph const& stage, Storage const& storage, Purpose purpose) const {
    return allocate(schedule(stage, design, timetable, storage, purpose).plan);
  }

  /// The ranks of a stage that may need the most memory: the first, and each owner of whole
  /// matrices.
  std::vector<Storage> largest_ranks(int stage) const {
    auto const& arrangement = design.arrangement;
    auto seat = first_seat(design.job.mesh.degrees());
    if (arrangement.stage_axis >= 0) seat.coordinates[arrangement.stage_axis] = stage;
    std::set<int> owners;
    for (auto const& bucket : design.buckets.list) owners.insert(bucket.whole_owner);
    std::vector storages{make_storage(design, seat)};
    for (auto const owner : owners) {
      if (owner > 0)
        storages.push_back(make_storage(design, seat.moved(arrangement.storage_axis, owner)));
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
          storages = largest_ranks(index);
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

  /// Ranks differ only in their stage, in the sizes of their parts, and in coming first on an axis.
  void find_representatives() {
    std::set<std::pair<Shape, std::vector<int>>> seen;
    std::vector<StepTensor const*> distinct;
    for (auto const& [purpose, graphs] : stages) {
      for (auto const& stage : graphs) {
        for (auto const& tensor : stage.tensors) {
          std::vector<int> dims;
          for (auto const p : tensor.placements) dims.push_back(p.is_split() ? p.dim : -1);
          if (seen.emplace(tensor.type.shape, dims).second) distinct.push_back(&tensor);
        }
      }
    }
    auto const& arrangement = design.arrangement;
    bool const has_owners =
        std::any_of(design.buckets.list.begin(), design.buckets.list.end(),
                    [](Bucket const& bucket) { return bucket.whole_owner >= 0; });
    std::map<Shape, int> first_with;
    for (int rank = 0; rank < design.job.mesh.ranks(); ++rank) {
      auto const seat = seat_of(rank);
      Shape key;
      for (int axis = 0; axis < std::ssize(seat.coordinates); ++axis) {
        bool const matters =
            axis == arrangement.stage_axis || (axis == arrangement.storage_axis && has_owners);
        key.push_back(matters ? seat.coordinates[axis] : std::min(seat.coordinates[axis], 1));
      }
      for (auto const* tensor : distinct) {
        auto const shape = window_of(tensor->type.shape, tensor->placements, seat).shape;
        key.insert(key.end(), shape.begin(), shape.end());
      }
      representatives.push_back(first_with.try_emplace(std::move(key), rank).first->second);
    }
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

Compiler::Compiler(Job job) : shared_(std::make_unique<Shared>(std::move(job))) {
  shared_->find_representatives();
}

Compiler::~Compiler() = default;

Job const& Compiler::job() const { return shared_->design.job; }
Timetable const& Compiler::timetable() const { return shared_->timetable; }
int Compiler::representative(int rank) const { return shared_->representatives.at(rank); }
double Compiler::flops() const { return shared_->flops(false); }
double Compiler::recompute_flops() const { return shared_->flops(true); }

Program Compiler::program(int rank) const {
  auto const storage = make_storage(shared_->design, shared_->seat_of(rank));
  auto program = storage.program;
  for (auto const& [purpose, stages] : shared_->stages) {
    auto scheduled =
        schedule(stages[storage.stage], shared_->design, shared_->timetable, storage, purpose);
    auto plan = allocate(std::move(scheduled.plan));
    program.arenas = larger(program.arenas, plan.arenas);
    if (purpose == Purpose::train) program.update_begins = scheduled.update_begins;
    (purpose == Purpose::train      ? program.train
     : purpose == Purpose::evaluate ? program.evaluate
                                    : program.predict) = std::move(plan);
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
  for (auto const member : {&Program::train, &Program::evaluate, &Program::predict}) {
    std::vector<Plan const*> plans;
    for (int rank = 0; rank < ranks; ++rank) {
      auto const& plan = programs.at(representative(rank)).*member;
      if (!plan) break;
      if (representative(rank) == rank) verify_memory(*plan);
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
