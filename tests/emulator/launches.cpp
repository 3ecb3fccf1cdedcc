// keel-launches SPEC [KEY=VALUE...]: walks one training step of the CUDA back end at full size,
// running only samples of its kernels, and holds what it launches to a GPU's needs.
// keel-launches --documents LENGTH SPEC [KEY=VALUE...]: sets a step on packed documents beside one
// on full rows.

#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <emulator.hpp>
#include <map>

#include "../doubles/doubles.hpp"
#include "comm/process.hpp"
#include "plan/compile.hpp"
#include "plan/packing/packing.hpp"
#include "run/engine/machine.hpp"
#include "run/engine/scheduler.hpp"
#include "run/experiment/experiment.hpp"

namespace keel {
namespace {

constexpr int most_launches = 600;
constexpr int most_for_packing = 1500;
constexpr std::int64_t least_blocks = 264;  // two for each multiprocessor of an H100
constexpr std::int64_t large_bytes = 4 << 20;

/// Keel's own kernels with one label and grid.
struct Seen {
  int launches = 0;
  bool wide = true;
  std::int64_t bytes = 0;  // of the pages that it touches; measured only for small grids
};

std::int64_t page_faults() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_minflt;
}

Seen probe(emulator::Grid const& grid, emulator::ThreadBody const& body,
           std::span<std::byte> arena) {
  Seen seen;
  for (auto const block : {std::int64_t{0}, grid.blocks / 2}) {
    auto const before = emulator::wide_accesses;
    emulator::run_block(grid, block, body);
    seen.wide = seen.wide && emulator::wide_accesses > before;
  }
  madvise(arena.data(), arena.size(), MADV_DONTNEED);
  if (grid.blocks >= least_blocks) return seen;
  auto const before = page_faults();
  for (std::int64_t block = 0; block < grid.blocks; ++block) emulator::run_block(grid, block, body);
  seen.bytes = (page_faults() - before) * sysconf(_SC_PAGESIZE);
  madvise(arena.data(), arena.size(), MADV_DONTNEED);
  return seen;
}

/// These move a few numbers for each token or query, not tensors.
bool is_bookkeeping(std::string const& label) {
  return label == "attention.band" || label == "embedding.rows" || label == "embedding.carries";
}

bool holds(bool met, std::string const& figure) {
  fmt::print("{}{}\n", figure, met ? "" : "  MISSED");
  return met;
}

int audit(char const* spec, std::vector<std::string> const& overrides) {
  Experiment const experiment(spec, overrides);
  Compiler const compiler(experiment.job(1, this_target(), Purpose::train));
  auto const& job = compiler.job();
  auto const program = compiler.program(0);
  Machine const machine(program, World::self(), job.mesh.degrees(), {});
  std::span const arena(machine.device().address({Space::device, 0, program.arenas.device}),
                        program.arenas.device);
  madvise(arena.data(), arena.size(), MADV_NOHUGEPAGE);
  Scheduler scheduler(program.plan(), *job.catalog, machine.device(), machine.communicator());
  StepInfo const step{.step = 1, .examples = job.batching.batch};
  scheduler.run(step);  // the first one tries the libraries out

  std::map<std::pair<std::string, std::int64_t>, Seen> kernels;
  emulator::interceptor = [&](emulator::Grid const& grid, emulator::ThreadBody const& body) {
    auto const [entry, is_new] = kernels.try_emplace({grid.label, grid.blocks});
    if (is_new) entry->second = probe(grid, body, arena);
    ++entry->second.launches;
  };
  doubles::cublas() = {};
  doubles::gpu_controls().enqueued = 0;
  int const waits_before = doubles::synchronizations();
  scheduler.run(step);
  int const waits = doubles::synchronizations() - waits_before - 1;  // the step ends with one
  emulator::interceptor = {};

  int own = 0;
  int starved = 0;
  int narrow = 0;
  fmt::print("{:32}{:>9}{:>9}  16-byte accesses\n", "kernel", "launches", "blocks");
  for (auto const& [key, seen] : kernels) {
    auto const& [label, blocks] = key;
    bool const is_starved = seen.bytes > large_bytes;
    bool const is_narrow =
        (is_starved || blocks >= least_blocks) && !seen.wide && !is_bookkeeping(label);
    fmt::print("{:32}{:9}{:9}  {}{}\n", label, seen.launches, blocks, seen.wide ? "yes" : "no",
               is_starved || is_narrow ? "  MISSED" : "");
    own += seen.launches;
    starved += is_starved ? 1 : 0;
    narrow += is_narrow ? 1 : 0;
  }
  auto const& products = doubles::cublas();
  int const calls = doubles::gpu_controls().enqueued;
  double const misaligned = 100 * products.misaligned_flops / products.flops;
  std::array const met = {
      holds(own + calls <= most_launches,
            fmt::format(
                "{} launches: {} of Keel's kernels, {} products, {} other library calls and "
                "copies (at most {})",
                own + calls, own, products.products, calls - products.products, most_launches)),
      holds(waits == 0, fmt::format("{} waits of the host inside the step", waits)),
      holds(starved == 0, fmt::format("{} kernels move more than 4 MiB on fewer than {} blocks",
                                      starved, least_blocks)),
      holds(narrow == 0, fmt::format("{} large kernels have no 16-byte accesses", narrow)),
      holds(misaligned < 1,
            fmt::format("{:.3f}% of the products' FLOPs are on misaligned rows", misaligned))};
  return std::count(met.begin(), met.end(), false) == 0 ? 0 : 1;
}

/// Of a step that has one micro-batch. Without a length, its rows are not packed.
int launches_of(Experiment const& experiment, std::int64_t document_length) {
  auto wanted = experiment.job(1, this_target(), Purpose::train);
  wanted.pack = document_length > 0;
  Compiler const compiler(wanted);
  auto const& job = compiler.job();
  auto const program = compiler.program(0);
  Machine const machine(program, World::self(), job.mesh.degrees(), {});
  Scheduler scheduler(program.plan(), *job.catalog, machine.device(), machine.communicator());
  if (wanted.pack) {
    if (compiler.packing() == nullptr) throw std::runtime_error("this job cannot be packed");
    auto const tokens = compiler.packing()->capacity;
    Lengths lengths{tokens, tokens, tokens / document_length};
    for (int i = 0; i < document_classes && document_length > document_class(i); ++i)
      lengths.longer_documents[i] = lengths.documents;
    scheduler.set_lengths({lengths}, {true});
  }
  StepInfo const step{.step = 1, .examples = job.batching.batch};
  scheduler.run(step);
  doubles::gpu_controls().enqueued = 0;
  scheduler.run(step);
  return doubles::gpu_controls().enqueued;
}

int audit_packing(std::int64_t length, char const* spec,
                  std::vector<std::string> const& overrides) {
  Experiment const experiment(spec, overrides);
  int const full = launches_of(experiment, 0);
  int const packed = launches_of(experiment, length);
  auto const figure =
      fmt::format("{} launches on documents of {} tokens, and {} on full rows (at most {} more)",
                  packed, length, full, most_for_packing);
  return holds(packed - full <= most_for_packing, figure) ? 0 : 1;
}

}  // namespace
}  // namespace keel

int main(int argc, char** argv) {
  keel::Process process;
  try {
    if (argc < 2) throw std::runtime_error("Usage: keel-launches SPEC [KEY=VALUE...]");
    auto& gpu = keel::doubles::gpu_controls();
    gpu.capacity = std::size_t{256} << 30;
    gpu.dry = true;
    process.runtime();
    if (argc > 3 && std::string(argv[1]) == "--documents")
      return keel::audit_packing(std::stol(argv[2]), argv[3], {argv + 4, argv + argc});
    return keel::audit(argv[1], {argv + 2, argv + argc});
  } catch (std::exception const& error) {
    process.fail(error.what(), 2);
  }
}
