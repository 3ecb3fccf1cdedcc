#include "kernels/cpu/threads.hpp"

#include <algorithm>
#include <atomic>
#include <keel/kernel.hpp>

namespace keel::cpu {
namespace {

constexpr Index most_workers = 256;

/// How many units of a pair's stretch nobody has taken. It has a cache line to itself.
struct alignas(64) Untaken {
  std::atomic<Index> units;
};

/// Takes runs from `position` on, or backwards from it. They shrink towards the meeting point.
void walk(Work const& work, Index position, bool backwards, bool alone, Untaken& untaken,
          Worker worker, Workers::Body const& body) {
  auto& shared = untaken.units;
  for (Index left = shared.load(); left > 0; left = shared.load()) {
    Index const to_edge =
        backwards ? (position - 1) % work.period + 1 : work.period - position % work.period;
    Index const length = std::min({work.longest_run, to_edge, alone ? left : (left + 2) / 3});
    if (!shared.compare_exchange_strong(left, left - length)) continue;
    Index const first = backwards ? position - length : position;
    body(first, first + length, worker);
    position = backwards ? first : first + length;
  }
}

}  // namespace

Workers::Workers(Launch const& launch, std::span<std::byte> scratch, Index floats, Index most)
    : launch_(launch),
      scratch_(reinterpret_cast<float*>(scratch.data())),
      floats_(floats),
      size_(std::min<Index>({host_space(launch).concurrency(),
                             static_cast<Index>(scratch.size()) / (floats * 4), most,
                             most_workers})) {
  if (size_ == 0) throw std::logic_error("a kernel was given too little scratch");
}

void Workers::run(char const* label, Work const& work, Body const& body) const {
  Index const workers = std::clamp<Index>(work.units, 1, size_);
  auto const start = [&](Index worker) { return work.units * std::min(worker, workers) / workers; };
  Untaken pairs[most_workers / 2];
  for (Index worker = 0; worker < workers; worker += 2)
    pairs[worker / 2].units = start(worker + 2) - start(worker);
  auto const take_part = [&](Index worker) {
    bool const backwards = worker % 2 == 1;
    walk(work, start(backwards ? worker + 1 : worker), backwards,
         !backwards && worker + 1 == workers, pairs[worker / 2], {scratch_ + worker * floats_},
         body);
  };
  if (workers == 1) return take_part(0);
  Kokkos::parallel_for(
      label, Kokkos::RangePolicy<HostSpace>(host_space(launch_), 0, workers, Kokkos::ChunkSize(1)),
      take_part);
}

}  // namespace keel::cpu
