#include "plan/compile.hpp"

#include <algorithm>
#include <map>

#include "graph/example_lengths.hpp"
#include "graph/key_value_cache.hpp"
#include "graph/measures.hpp"
#include "plan/bookkeeping.hpp"
#include "plan/first_passes.hpp"
#include "plan/packing/stripes.hpp"
#include "plan/rank/schedule.hpp"
#include "plan/step/passes.hpp"
#include "plan/step/recompute.hpp"
#include "plan/verify/representatives.hpp"
#include "plan/verify/verify.hpp"

namespace keel {

Design make_design(Job job, std::vector<std::string>& notes) {
  auto const mesh = job.mesh;
  bool const is_cached = takes_new_tokens(job.graph);
  job.graph = with_example_lengths(std::move(job.graph));
  auto const* const striping = token_axis(mesh);
  if (striping != nullptr) prepare_for_stripes(job, *striping);
  auto policies = make_policies(job);
  auto arrangement = arrange(job, policies);
  std::optional<Packing> packing;
  if (job.pack && is_cached) {
    packing = packing_of_new_tokens(job.graph);
  } else if (striping != nullptr ||
             (job.pack && job.purpose != Purpose::predict && has_sequences(job.graph))) {
    if (auto const why = obstacle_to_packing(job, policies, arrangement); !why.empty()) {
      if (striping != nullptr) refuse_stripes(*striping, why);
      notes.push_back("examples are padded, not packed: " + why);
    } else {
      packing = pack(job, arrangement);
      arrangement = arrange(job, policies);
    }
  }
  auto sharding = propagate(job, arrangement);
  auto buckets = make_buckets(job, policies, arrangement, sharding);
  return {std::move(job),      std::move(policies), std::move(arrangement),
          std::move(sharding), std::move(buckets),  std::move(packing)};
}

std::vector<StepGraph> make_stages(Design const& design, Purpose purpose) {
  auto step = forward_pass(design, purpose);
  if (purpose == Purpose::train) step = differentiate(std::move(step), design);
  step = fuse(shard(step, design));
  if (purpose != Purpose::predict) step = make_token_regions(std::move(step), design);
  return cut_into_stages(std::move(step), design);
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

void add(Program& program, Purpose purpose, Scheduled scheduled) {
  program.arenas = larger(program.arenas, scheduled.plan.arenas);
  if (purpose == Purpose::train) program.update_begins = scheduled.update_begins;
  program.*plan_for(purpose) = std::move(scheduled.plan);
}

}  // namespace

struct Compiler::Shared {
  Shared(Job job, Meter on_plan)
      : given(std::move(job)),
        meter(std::move(on_plan)),
        design(make_design(given, notes)),
        timetable(make_timetable(design.arrangement.order, design.arrangement.chunks)) {
    auto const purpose = design.job.purpose;
    stages[purpose] = make_stages(design, purpose);
    if (purpose == Purpose::train) {
      stages[Purpose::evaluate] = make_stages(design, Purpose::evaluate);
      if (!has_one_count(design.job.graph)) {
        stages[Purpose::count] = make_stages(design, Purpose::count);
      }
      choose_what_to_keep();
    }
  }

  Seat seat_of(int rank) const {
    return {design.job.mesh.degrees(), design.job.mesh.coordinates(rank)};
  }

  Scheduled metered(Scheduled scheduled) const {
    if (meter) meter(std::ssize(scheduled.plan.instructions));
    return scheduled;
  }

  Plan plan(StepGraph const& stage, Storage const& storage, Purpose purpose) const {
    return metered(schedule_and_allocate(stage, design, timetable, storage, purpose)).plan;
  }

  /// By the instructions of one micro-batch, since the others only repeat them.
  std::vector<int> find_representatives() const {
    Timetable first(timetable.size());
    for (std::size_t stage = 0; stage < first.size(); ++stage) {
      std::ranges::copy_if(
          timetable[stage], std::back_inserter(first[stage]),
          [](TimedSegment const& timed) { return timed.segment.micro_batch == 0; });
    }
    return keel::find_representatives(design.job.mesh, [&](int rank) {
      auto const storage = make_storage(design, seat_of(rank));
      Program program;
      for (auto const& [purpose, graphs] : stages)
        add(program, purpose,
            metered(schedule(graphs[storage.stage], design, first, storage, purpose)));
      return fingerprint(program);
    });
  }

  /// One rank for each set of a stage's ranks that may need different amounts of memory.
  std::vector<Storage> distinct_ranks(int stage) {
    if (representatives.empty()) representatives = find_representatives();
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
    representatives.clear();  // partitioning may have told more ranks apart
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

  std::int64_t bookkeeping() const {
    // The experiment keeps a graph too, and a design says about as much again of each tensor.
    auto bytes = 2 * (bookkeeping_bytes(given.graph) + bookkeeping_bytes(design.job.graph));
    for (auto const& entry : stages) {
      for (auto const& stage : entry.second) bytes += bookkeeping_bytes(stage);
    }
    return bytes;
  }

  Job given;
  Meter meter;
  std::vector<std::string> notes;
  Design design;
  Timetable timetable;  // in ticks
  std::map<Purpose, std::vector<StepGraph>> stages;
  std::vector<int> representatives;  // found when first needed
};

Compiler::Compiler(Job job, Meter meter)
    : shared_(std::make_unique<Shared>(std::move(job), std::move(meter))) {}

Compiler::~Compiler() = default;

Job const& Compiler::job() const { return shared_->given; }
int Compiler::stage_axis() const { return shared_->design.arrangement.stage_axis; }
double Compiler::flops() const { return shared_->flops(false); }
double Compiler::recompute_flops() const { return shared_->flops(true); }

Timetable Compiler::timetable() const {
  auto const& design = shared_->design;
  auto const seat = first_seat(design.job.mesh.degrees());
  std::map<std::pair<int, Phase>, double> flops;
  for (auto const& stage : shared_->stages.at(job().purpose)) {
    for (auto const& node : stage.nodes)
      flops[{node.chunk, node.phase}] += cost_of(node, design, seat).flops;
  }
  return make_timetable(design.arrangement.order, design.arrangement.chunks,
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
  auto const& packing = shared_->design.packing;
  return packing ? &*packing : nullptr;
}

Program Compiler::program(int rank) const {
  auto const storage = make_storage(shared_->design, shared_->seat_of(rank));
  auto program = storage.program;
  for (auto const& [purpose, stages] : shared_->stages) {
    auto scheduled = schedule_and_allocate(stages[storage.stage], shared_->design,
                                           shared_->timetable, storage, purpose);
    verify_memory(scheduled.plan);
    add(program, purpose, shared_->metered(std::move(scheduled)));
  }
  constexpr std::int64_t mib = 1 << 20;
  // Planning leaves gaps in the heap, of about a quarter of what it keeps.
  program.bookkeeping = (shared_->bookkeeping() + bookkeeping_bytes(program)) * 5 / 4 / mib * mib;
  return program;
}

Plan Compiler::unproved_plan(int rank) const {
  auto const storage = make_storage(shared_->design, shared_->seat_of(rank));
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
  auto const& design = shared_->design;
  std::vector<Placed> placed;
  for (std::size_t tensor = 0; tensor < design.job.graph.tensors.size(); ++tensor) {
    placed.push_back({design.job.graph.tensors[tensor].name, design.sharding.tensors[tensor]});
  }
  return placed;
}

}  // namespace keel
