#include "run/experiment/memory_check.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/arithmetic.hpp"
#include "base/units.hpp"
#include "device/host.hpp"
#include "plan/report/summary.hpp"
#include "run/engine/machine.hpp"

namespace keel {
namespace {

/// Good for planning: no op mixes examples, so only the first dimensions change.
Job with_micro_batch(Job job, std::int64_t examples) {
  job.batching = make_batching(job.mesh, {.batch = job.batching.batch,
                                          .micro_batch = examples,
                                          .same_bits = job.batching.same_bits,
                                          .leaf = examples});
  for (auto& tensor : job.graph.tensors) {
    if (tensor.type.leading > 0) tensor.type.shape[0] = job.batching.all_ranks;
  }
  return job;
}

/// 0 if not even one example fits.
std::int64_t largest_micro_batch(Job const& job, std::function<bool(Compiler const&)> const& fits,
                                 int plans_at_once = 1) {
  std::int64_t fitting = 0;
  for (auto too_many = job.batching.per_rank; too_many - fitting > 1;) {
    auto const middle = (fitting + too_many) / 2;
    try {
      Compiler const smaller(with_micro_batch(job, middle), {}, plans_at_once);
      (fits(smaller) ? fitting : too_many) = middle;
    } catch (InputError const&) {
      too_many = middle;  // over its budget, or too few micro-batches for its layout
    }
  }
  return fitting;
}

std::string advice(Job const& job, std::int64_t micro_batch) {
  if (job.batching.same_bits)
    return fmt::format("The largest leaf that fits, for a new run, is train.leaf={}", micro_batch);
  return fmt::format("The largest micro-batch that fits is train.micro_batch={}", micro_batch);
}

/// The memory that is free now, and what a program needs of it. The methods are collective.
class Room {
 public:
  Room(Program const& program, Job const& job, World const& world)
      : host_(world.same_host()),
        on_gpu_(job.target.kind == Target::Kind::cuda),
        on_device_(on_gpu_ ? gpu_memory_for(program, world, job.mesh.degrees()) : 0) {
    world.together([&] { on_host_ = available_host_memory(); });
  }

  /// Holds back all but a share of it.
  void spare(double share) {
    on_host_ = usable_host_memory(on_host_, host_.size(), share);
    on_device_ = static_cast<std::int64_t>(share * static_cast<double>(on_device_));
  }

  /// Empty if there is enough for this rank.
  std::string shortfall(ArenaSizes const& arenas) const {
    std::int64_t needed = 0;
    for (auto const bytes : host_.all_gather(arenas.host + (on_gpu_ ? 0 : arenas.device))) {
      needed += bytes;
    }
    if (needed > on_host_) {
      auto const who = host_.size() == 1
                           ? std::string("it needs")
                           : fmt::format("the {} ranks on this host need", host_.size());
      return fmt::format("{} {}, but the machine and the job's cgroup leave {}", who,
                         format_bytes(needed), format_bytes(on_host_));
    }
    if (!on_gpu_ || arenas.device <= on_device_) return {};
    return fmt::format("it needs {} on the GPU, which has {} free", format_bytes(arenas.device),
                       format_bytes(on_device_));
  }

 private:
  World host_;
  bool on_gpu_;
  std::int64_t on_device_;
  std::int64_t on_host_ = 0;
};

bool holds_everywhere(bool here, World const& world) {
  auto const all = world.all_gather(here ? 1 : 0);
  return std::count(all.begin(), all.end(), 0) == 0;
}

}  // namespace

std::int64_t usable_host_memory(std::int64_t free, int ranks, double share) {
  constexpr std::int64_t beside_the_plan = 48 << 20;
  return static_cast<std::int64_t>(share * static_cast<double>(free)) - ranks * beside_the_plan;
}

std::int64_t smaller_micro_batch(Job const& job, std::function<bool(Compiler const&)> const& fits,
                                 int plans_at_once) {
  if (job.batching.same_bits) return 0;  // a leaf must not follow the machine
  auto const largest = largest_micro_batch(job, fits, plans_at_once);
  if (largest == 0) return 0;
  auto const& batching = job.batching;
  auto const share = ceil_div(batching.batch, batching.all_ranks / batching.per_rank);
  return ceil_div(share, ceil_div(share, largest));
}

std::unique_ptr<Compiler> compile_within_budget(Job const& job, Resize const& resize,
                                                int plans_at_once) {
  auto const compile = [&](Job const& sized) {
    return std::make_unique<Compiler>(sized, nullptr, plans_at_once);
  };
  try {
    return compile(job);
  } catch (DoesNotFit const& refusal) {
    auto const compiles = [](Compiler const&) { return true; };
    bool const resizes = resize && !job.batching.same_bits;
    auto const fitting = resizes ? smaller_micro_batch(job, compiles, plans_at_once)
                                 : largest_micro_batch(job, compiles, plans_at_once);
    if (fitting == 0) throw;
    if (resizes) return compile(resize(fitting));
    throw InputError(fmt::format("{}\n{}", refusal.what(), advice(job, fitting)));
  }
}

std::int64_t micro_batch_at_hand(Program const& program, Job const& job, World const& world,
                                 double share) {
  Room room(program, job, world);
  room.spare(share);
  auto const fits = [&](Program const& mine) {
    return holds_everywhere(room.shortfall(mine.arenas).empty(), world);
  };
  if (job.batching.same_bits || fits(program)) return job.batching.per_rank;
  return std::max<std::int64_t>(1, smaller_micro_batch(job, [&](Compiler const& smaller) {
                                  return fits(smaller.program(world.rank()));
                                }));
}

void require_memory(Program const& program, Job const& job, World const& world) {
  Room const room(program, job, world);
  auto const shortfall = room.shortfall(program.arenas);
  if (holds_everywhere(shortfall.empty(), world)) return;

  auto const fitting = largest_micro_batch(job, [&](Compiler const& smaller) {
    return holds_everywhere(room.shortfall(smaller.program(world.rank()).arenas).empty(), world);
  });
  world.together([&] {
    if (shortfall.empty()) return;
    auto summary = summarize(program, job.mesh);
    summary.ranks = {world.rank()};
    auto figures = to_string(summary);
    if (!figures.ends_with('\n')) figures += '\n';
    throw InputError(fmt::format(
        "the plan does not fit in memory: {}.\n{}{}\nYou can set recompute.name, shard with "
        "parallel.data.zero, or set optimizer.offload. `keel plan` shows what each one saves.",
        shortfall, figures,
        fitting > 0 ? advice(job, fitting) : "No train.micro_batch is small enough."));
  });
}

}  // namespace keel
