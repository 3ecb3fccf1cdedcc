#include "plan/compile.hpp"

#include <algorithm>
#include <map>

#include "graph/example_lengths.hpp"
#include "graph/key_value_cache.hpp"
#include "graph/measures.hpp"
#include "plan/bookkeeping.hpp"
#include "plan/first_passes.hpp"
#include "plan/packing/stripes.hpp"
#include "plan/rank/lower.hpp"
#include "plan/sharding/whole_blocks.hpp"
#include "plan/step/passes.hpp"
#include "plan/step/recompute.hpp"
#include "plan/verify/representatives.hpp"
#include "plan/verify/verify.hpp"

namespace keel {

ShardedJob shard_job(Job job, std::vector<std::string>& notes) {
  auto const mesh = job.mesh;
  bool const is_cached = takes_new_tokens(job.graph);
  job.graph = with_example_lengths(std::move(job.graph));
  auto const* const striping = token_axis(mesh);
  if (striping != nullptr) prepare_for_stripes(job, *striping);
  auto policies = make_policies(job);
  auto mesh_layout = arrange(job, policies);
  std::optional<Packing> packing;
  if (job.pack && is_cached) {
    packing = packing_of_new_tokens(job.graph);
  } else if (striping != nullptr ||
             (job.pack && job.purpose != Purpose::predict && has_sequences(job.graph))) {
    if (auto const why = obstacle_to_packing(job, policies, mesh_layout); !why.empty()) {
      if (striping != nullptr) refuse_stripes(*striping, why);
      notes.push_back("examples are padded, not packed: " + why);
    } else {
      packing = pack(job, mesh_layout);
      mesh_layout = arrange(job, policies);
    }
  }
  keep_blocks_whole(mesh_layout, mesh, policies, notes);
  auto sharding = propagate(job, mesh_layout);
  auto buckets = make_buckets(job, policies, mesh_layout, sharding);
  return {std::move(job),      std::move(policies), std::move(mesh_layout),
          std::move(sharding), std::move(buckets),  std::move(packing)};
}

std::vector<StepGraph> make_stages(ShardedJob const& sharded, Purpose purpose) {
  auto step = forward_pass(sharded, purpose);
  if (purpose == Purpose::train) step = differentiate(std::move(step), sharded);
  step = fuse(shard(step, sharded));
  if (purpose != Purpose::predict) step = make_token_loops(std::move(step), sharded);
  return cut_into_stages(std::move(step), sharded);
}

namespace {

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

void add(Program& program, Purpose purpose, Lowered lowered) {
  program.arenas = larger(program.arenas, lowered.plan.arenas);
  if (purpose == Purpose::train) program.update_begins = lowered.update_begins;
  program.*plan_for(purpose) = std::move(lowered.plan);
}

}  // namespace

struct Compiler::Shared {
  Shared(Job job, Meter on_plan)
      : given(std::move(job)),
        meter(std::move(on_plan)),
        sharded(shard_job(given, notes)),
        schedule(time_segments(sharded.mesh_layout.order, sharded.mesh_layout.chunks)) {
    auto const purpose = sharded.job.purpose;
    stages[purpose] = make_stages(sharded, purpose);
    if (purpose == Purpose::train) {
      stages[Purpose::evaluate] = make_stages(sharded, Purpose::evaluate);
      if (!has_one_count(sharded.job.graph)) {
        stages[Purpose::count] = make_stages(sharded, Purpose::count);
      }
      choose_what_to_keep();
    }
  }

  MeshCoord coord_of(int rank) const {
    return {sharded.job.mesh.degrees(), sharded.job.mesh.coordinates(rank)};
  }

  Lowered metered(Lowered lowered) const {
    if (meter) meter(std::ssize(lowered.plan.instructions));
    return lowered;
  }

  Plan plan(StepGraph const& stage, Storage const& storage, Purpose purpose) const {
    return metered(lower_and_allocate(stage, sharded, schedule, storage, purpose)).plan;
  }

  /// By the instructions of one micro-batch, since the others only repeat them.
  std::vector<int> find_representatives() const {
    PipelineSchedule first(schedule.size());
    for (std::size_t stage = 0; stage < first.size(); ++stage) {
      std::ranges::copy_if(
          schedule[stage], std::back_inserter(first[stage]),
          [](TimedSegment const& timed) { return timed.segment.micro_batch == 0; });
    }
    return keel::find_representatives(sharded.job.mesh, [&](int rank) {
      auto const storage = make_storage(sharded, coord_of(rank));
      Program program;
      for (auto const& [purpose, graphs] : stages)
        add(program, purpose,
            metered(lower(graphs[storage.stage], sharded, first, storage, purpose)));
      return fingerprint(program);
    });
  }

  /// One rank for each set of a stage's ranks that may need different amounts of memory.
  std::vector<Storage> distinct_ranks(int stage) {
    if (representatives.empty()) representatives = find_representatives();
    std::vector<Storage> storages;
    for (int rank = 0; rank < std::ssize(representatives); ++rank) {
      auto const coord = coord_of(rank);
      if (representatives[rank] == rank &&
          sharded.mesh_layout.stage_at(coord.coordinates) == stage) {
        storages.push_back(make_storage(sharded, coord));
      }
    }
    return storages;
  }

  void choose_what_to_keep() {
    std::optional<DoesNotFit> worst;
    for (int index = 0; index < sharded.mesh_layout.stages; ++index) {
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
        stage = recompute(stage, sharded, peak);
      } catch (DoesNotFit const& refusal) {
        if (!worst || refusal.least > worst->least) worst = refusal;
      }
    }
    if (worst) throw DoesNotFit(*worst);
    representatives.clear();  // partitioning may have told more ranks apart
  }

  double flops(bool replays) const {
    auto const& job = sharded.job;
    MeshCoord const whole = first_coord(std::vector(job.mesh.axes.size(), 1));
    double sum = 0;
    for (auto const& stage : stages.at(job.purpose)) {
      for (auto const& node : stage.nodes) {
        if (node.replay == replays) sum += cost_of(node, sharded, whole).flops;
      }
    }
    return sum * static_cast<double>(job.batching.batch) /
           static_cast<double>(job.batching.all_ranks);
  }

  std::int64_t bookkeeping() const {
    // The experiment keeps a graph too, and a job says about as much again of each tensor.
    auto bytes = 2 * (bookkeeping_bytes(given.graph) + bookkeeping_bytes(sharded.job.graph));
    for (auto const& entry : stages) {
      for (auto const& stage : entry.second) bytes += bookkeeping_bytes(stage);
    }
    return bytes;
  }

  Job given;
  Meter meter;
  std::vector<std::string> notes;
  ShardedJob sharded;
  PipelineSchedule schedule;  // in ticks
  std::map<Purpose, std::vector<StepGraph>> stages;
  std::vector<int> representatives;  // found when first needed
};

Compiler::Compiler(Job job, Meter meter)
    : shared_(std::make_unique<Shared>(std::move(job), std::move(meter))) {}

Compiler::~Compiler() = default;

Job const& Compiler::job() const { return shared_->given; }
int Compiler::stage_axis() const { return shared_->sharded.mesh_layout.stage_axis; }
double Compiler::flops() const { return shared_->flops(false); }
double Compiler::recompute_flops() const { return shared_->flops(true); }

PipelineSchedule Compiler::schedule() const {
  auto const& sharded = shared_->sharded;
  auto const coord = first_coord(sharded.job.mesh.degrees());
  std::map<std::pair<int, Phase>, double> flops;
  for (auto const& stage : shared_->stages.at(job().purpose)) {
    for (auto const& node : stage.nodes)
      flops[{node.chunk, node.phase}] += cost_of(node, sharded, coord).flops;
  }
  return time_segments(sharded.mesh_layout.order, sharded.mesh_layout.chunks,
                       [&](int chunk, Phase phase) {
                         return flops[{chunk, phase}];
                       });
}

std::vector<int> const& Compiler::representatives() const {
  if (shared_->representatives.empty()) shared_->representatives = shared_->find_representatives();
  return shared_->representatives;
}

std::vector<std::string> Compiler::notes() const {
  auto notes = shared_->notes;
  auto const& of_step = shared_->stages.at(job().purpose).front().notes;
  notes.insert(notes.end(), of_step.begin(), of_step.end());
  return notes;
}

Packing const* Compiler::packing() const {
  auto const& packing = shared_->sharded.packing;
  return packing ? &*packing : nullptr;
}

Program Compiler::program(int rank) const {
  auto const storage = make_storage(shared_->sharded, shared_->coord_of(rank));
  auto program = storage.program;
  for (auto const& [purpose, stages] : shared_->stages) {
    auto lowered = lower_and_allocate(stages[storage.stage], shared_->sharded, shared_->schedule,
                                      storage, purpose);
    verify_memory(lowered.plan);
    add(program, purpose, shared_->metered(std::move(lowered)));
  }
  constexpr std::int64_t mib = 1 << 20;
  // Planning leaves gaps in the heap, of about a quarter of what it keeps.
  program.bookkeeping = (shared_->bookkeeping() + bookkeeping_bytes(program)) * 5 / 4 / mib * mib;
  return program;
}

Plan Compiler::unproved_plan(int rank) const {
  auto const storage = make_storage(shared_->sharded, shared_->coord_of(rank));
  return shared_->plan(shared_->stages.at(job().purpose)[storage.stage], storage, job().purpose);
}

void Compiler::verify(std::function<void(int rank, Program const&)> const& inspect) const {
  verify_communication(representatives(), job().mesh, [&](int rank) {
    auto made = program(rank);
    if (inspect) inspect(rank, made);
    return made;
  });
}

std::vector<Compiler::Placed> Compiler::placements() const {
  auto const& sharded = shared_->sharded;
  std::vector<Placed> placed;
  for (std::size_t tensor = 0; tensor < sharded.job.graph.tensors.size(); ++tensor) {
    placed.push_back({sharded.job.graph.tensors[tensor].name, sharded.sharding.tensors[tensor]});
  }
  return placed;
}

}  // namespace keel
