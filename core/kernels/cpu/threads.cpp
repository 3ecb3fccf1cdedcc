#include "kernels/cpu/threads.hpp"

#include <algorithm>
#include <keel/kernel.hpp>

namespace keel::cpu {

Workers::Workers(Launch const& launch, std::span<std::byte> scratch, Index floats)
    : launch_(launch),
      scratch_(reinterpret_cast<float*>(scratch.data())),
      floats_(floats),
      size_(std::min<Index>(host_space(launch).concurrency(),
                            static_cast<Index>(scratch.size()) / (floats * 4))) {
  if (size_ == 0) throw std::logic_error("a kernel was given too little scratch");
}

void Workers::run(char const* label, Index tasks,
                  std::function<void(Index, float*)> const& body) const {
  if (tasks == 1) return body(0, scratch_);
  Index const workers = std::min(size_, tasks);
  Kokkos::RangePolicy<HostSpace> const each_worker(host_space(launch_), 0, workers,
                                                   Kokkos::ChunkSize(1));
  Kokkos::parallel_for(label, each_worker, [&](Index worker) {
    for (Index task = tasks * worker / workers; task < tasks * (worker + 1) / workers; ++task) {
      body(task, scratch_ + worker * floats_);
    }
  });
}

}  // namespace keel::cpu
