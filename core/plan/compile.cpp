#include "plan/compile.hpp"

#include <algorithm>
#include <map>

#include "base/ordered_jobs.hpp"
#include "graph/example_lengths.hpp"
#include "graph/measures.hpp"
#include "plan/bookkeeping.hpp"
#include "plan/decoding.hpp"
#include "plan/first_passes.hpp"
#include "plan/rank/allocate.hpp"
#include "plan/rank/lower.hpp"
#include "plan/sharding/leaves.hpp"
#include "plan/sharding/whole_blocks.hpp"
#include "plan/step/passes.hpp"
#include "plan/verify/representatives.hpp"
#include "plan/verify/verify.hpp"

namespace keel {

std::vector<Purpose> Job::purposes() const {
  std::vector all{purpose};
  if (purpose.trains) all.push_back(Purpose::evaluate);
  if (purpose.trains && !has_one_count(graph)) all.push_back(Purpose::count);
  all.insert(all.end(), other_purposes.begin(), other_purposes.end());
  if (decoding.slots > 0 && purpose != Purpose::decode) all.push_back(Purpose::decode);
  return all;
}

bool Job::fetches_logits() const {
  return std::ranges::any_of(purposes(), &Purpose::fetches_logits);
}

ShardedJob shard_job(Job job, std::vector<std::string>& notes) {
  job.graph = with_example_lengths(std::move(job.graph));
  auto policies = make_policies(job);
  auto packing = pack(job, policies, notes);
  auto mesh_layout = arrange(job, policies);
  check_leaves(job, mesh_layout, notes);
  keep_blocks_whole(mesh_layout, job.mesh, policies, notes);
  auto sharding = propagate(job, mesh_layout);
  auto buckets = make_buckets(job, policies, mesh_layout, sharding);
  return {std::move(job),      std::move(policies), std::move(mesh_layout),
          std::move(sharding), std::move(buckets),  std::move(packing)};
}

std::vector<StepGraph> make_stages(ShardedJob const& sharded, Purpose const& purpose) {
  auto step = forward_pass(sharded, purpose);
  if (purpose.trains) step = differentiate(std::move(step), sharded);
  step = fuse(shard(step, sharded));
  step = make_token_loops(std::move(step), sharded, purpose);
  return cut_into_stages(std::move(step), sharded);
}

struct Compiler::Shared {
  Shared(Job job, Meter on_plan, int at_once)
      : given(std::move(job)),
        meter(std::move(on_plan)),
        plans_at_once(at_once),
        sharded(shard_job(given, notes)),
        schedule(time_segments(sharded.mesh_layout.order, sharded.mesh_layout.chunks)) {
    for (auto const& purpose : sharded.job.purposes()) {
      if (purpose == Purpose::decode) {
        steps.push_back({purpose, {decoding.emplace(given, sharded).take_step()}});
      } else {
        steps.push_back({purpose, make_stages(sharded, purpose)});
      }
    }
    if (sharded.job.purpose.trains) choose_what_to_keep();
  }

  struct Step {
    Purpose purpose;
    std::vector<StepGraph> stages;
  };

  std::vector<StepGraph> const& own_stages() const { return steps.front().stages; }

  MeshCoord coord_of(int rank) const {
    return {sharded.job.mesh.degrees(), sharded.job.mesh.coordinates(rank)};
  }

  void count_work(Program const& program) const {
    for (auto const& plan : program.plans) {
      if (meter) meter(std::ssize(plan.instructions));
    }
  }

  /// Programs are counted in order, so that a meter stops at the same one on any number of threads.
  template <class Source, class Make, class Use>
  void make_each(std::vector<Source> const& sources, Make const& make, Use const& use) const {
    auto next = sources.begin();
    OrderedJobs<Program> jobs(
        [&](Program const& program) {
          count_work(program);
          use(*next++, program);
        },
        sources.size() > 1 ? plans_at_once : 1);
    for (auto const& source : sources) jobs.add([&] { return make(source); });
    jobs.finish();
  }

  Plan decoding_plan(StepGraph const& stage, Storage const& storage, Program& into) const {
    auto [made, memory] = decoding.value().lower(stage, sharded, storage);
    into.decoding = std::make_shared<DecodingMemory const>(std::move(memory));
    return allocate(std::move(made));
  }

  Plan plan(StepGraph const& stage, Storage const& storage, Purpose const& purpose) const {
    if (Program unused; purpose == Purpose::decode) return decoding_plan(stage, storage, unused);
    return lower_and_allocate(stage, sharded, schedule, storage, purpose);
  }

  Program sketch(StepGraph const& stage, Storage const& storage, Purpose const& purpose) const {
    Program program;
    program.plans.push_back(plan(stage, storage, purpose));
    return program;
  }

  Program program(int rank) const {
    auto const storage = make_storage(sharded, coord_of(rank));
    auto program = storage.program;
    for (auto const& [purpose, stages] : steps) {
      auto const& stage = stages[storage.stage];
      auto const& made = program.plans.emplace_back(purpose == Purpose::decode
                                                        ? decoding_plan(stage, storage, program)
                                                        : plan(stage, storage, purpose));
      verify_memory(made);
      for (auto const space : {&ArenaSizes::device, &ArenaSizes::host, &ArenaSizes::disk})
        program.arenas.*space = std::max(program.arenas.*space, made.arenas.*space);
    }
    constexpr std::int64_t mib = 1 << 20;
    // Planning leaves gaps in the heap, of about a quarter of what it keeps.
    program.bookkeeping = (bookkeeping() + bookkeeping_bytes(program)) * 5 / 4 / mib * mib;
    return program;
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
      for (auto const& [purpose, stages] : steps) {
        auto const& stage = stages[storage.stage];
        program.plans.push_back(purpose == Purpose::decode
                                    ? decoding_plan(stage, storage, program)
                                    : lower(stage, sharded, first, storage, purpose));
      }
      count_work(program);
      return fingerprint(program);
    });
  }

  /// One rank for each set of a stage's ranks that may need different amounts of memory.
  std::vector<Storage> distinct_ranks(int stage) {
    if (representatives.empty()) representatives = find_representatives();
    std::vector<Storage> storages;
    for (auto const rank : those_that_represent(representatives)) {
      auto const coord = coord_of(rank);
      if (sharded.mesh_layout.stage_at(coord.coordinates) == stage)
        storages.push_back(make_storage(sharded, coord));
    }
    return storages;
  }

  void choose_what_to_keep() {
    std::optional<DoesNotFit> worst;
    for (int index = 0; index < sharded.mesh_layout.stages; ++index) {
      std::vector<Storage> storages;
      std::int64_t others = 0;
      auto const peak_of = [&](StepGraph const& stage, Purpose const& purpose) {
        std::int64_t most = 0;
        make_each(
            storages, [&](Storage const& storage) { return sketch(stage, storage, purpose); },
            [&](Storage const& /*storage*/, Program const& made) {
              most = std::max(most, made.plan().arenas.device);
            });
        return most;
      };
      auto const peak = [&](StepGraph const& candidate) {
        if (storages.empty()) {
          storages = distinct_ranks(index);
          for (auto const& [purpose, stages] : std::span(steps).subspan(1)) {
            if (!purpose.only_counts) others = std::max(others, peak_of(stages[index], purpose));
          }
        }
        return std::max(others, peak_of(candidate, sharded.job.purpose));
      };
      try {
        auto& stage = steps.front().stages[index];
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
    for (auto const& stage : own_stages()) {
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
    for (auto const& step : steps) {
      for (auto const& stage : step.stages) bytes += bookkeeping_bytes(stage);
    }
    return bytes;
  }

  Job given;
  Meter meter;
  int plans_at_once;
  std::vector<std::string> notes;
  ShardedJob sharded;
  PipelineSchedule schedule;  // in ticks
  std::optional<DecodingCompiler> decoding;
  std::vector<Step> steps;
  std::vector<int> representatives;  // found when first needed
};

int plans_for_all_cores() {
  constexpr int most = 8;  // each is held in memory
  return std::min(usable_processors() + 1, most);
}

Compiler::Compiler(Job job, Meter meter, int plans_at_once)
    : shared_(std::make_unique<Shared>(std::move(job), std::move(meter), plans_at_once)) {}

Compiler::~Compiler() = default;

Job const& Compiler::job() const { return shared_->given; }
int Compiler::stage_axis() const { return shared_->sharded.mesh_layout.stage_axis; }
double Compiler::flops() const { return shared_->flops(false); }
double Compiler::recompute_flops() const { return shared_->flops(true); }

PipelineSchedule Compiler::schedule() const {
  auto const& sharded = shared_->sharded;
  auto const coord = first_coord(sharded.job.mesh.degrees());
  std::map<std::pair<int, Phase>, double> flops;
  for (auto const& stage : shared_->own_stages()) {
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
  auto const& of_step = shared_->own_stages().front().notes;
  notes.insert(notes.end(), of_step.begin(), of_step.end());
  return notes;
}

Packing const* Compiler::packing() const {
  auto const& packing = shared_->sharded.packing;
  return packing ? &*packing : nullptr;
}

Program Compiler::program(int rank) const {
  auto program = shared_->program(rank);
  shared_->count_work(program);
  return program;
}

void Compiler::sketch(std::vector<int> const& ranks, Inspect const& inspect) const {
  auto const sketch_of = [&](int rank) {
    auto const storage = make_storage(shared_->sharded, shared_->coord_of(rank));
    return shared_->sketch(shared_->own_stages()[storage.stage], storage, job().purpose);
  };
  shared_->make_each(ranks, sketch_of, inspect);
}

void Compiler::verify(Inspect const& inspect) const {
  CommunicationProof proof(job().mesh);
  shared_->make_each(
      those_that_represent(representatives()), [&](int rank) { return shared_->program(rank); },
      [&](int rank, Program const& program) {
        if (inspect) inspect(rank, program);
        proof.add(rank, program);
      });
  proof.prove(representatives());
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
