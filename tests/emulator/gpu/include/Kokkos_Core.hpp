#pragma once

// As much of Kokkos as Keel uses, with a CUDA back end that runs on emulator.hpp.

#include <cuda_runtime_api.h>

#include <Kokkos_Macros.hpp>
#include <algorithm>
#include <array>
#include <cstring>
#include <emulator.hpp>
#include <limits>
#include <type_traits>

/// CUDA's type for 16-byte accesses.
struct uint4 {
  unsigned x, y, z, w;

  uint4() = default;
  uint4(uint4 const& other) { *this = other; }
  uint4& operator=(uint4 const& other) {
    auto const addresses =
        reinterpret_cast<std::uintptr_t>(this) | reinterpret_cast<std::uintptr_t>(&other);
    if (addresses % 16 != 0) keel::emulator::fault("a 16-byte access is misaligned");
    ++keel::emulator::wide_accesses;
    std::memmove(&x, &other.x, 16);
    return *this;
  }
};

namespace Kokkos {

struct InitializationSettings {
  InitializationSettings& set_num_threads(int /*threads*/) { return *this; }
  InitializationSettings& set_disable_warnings(bool /*disable*/) { return *this; }
  InitializationSettings& set_device_id(int /*device*/) { return *this; }
};
inline void initialize(InitializationSettings const& /*settings*/) {}
inline void finalize() { cudaStreamSynchronize(nullptr); }

struct DefaultExecutionSpace {
  static cudaStream_t cuda_stream() { return nullptr; }
  static void fence() { cudaStreamSynchronize(nullptr); }
};
struct DefaultHostExecutionSpace {
  static int concurrency() { return 1; }
};

template <class T, std::size_t N>
using Array = std::array<T, N>;

struct HostSpace {};
struct LayoutRight {};
struct MemoryUnmanaged {};

template <class Data, class... Properties>
class View {
 public:
  using Element = std::remove_pointer_t<std::remove_pointer_t<Data>>;
  View(Element* data, std::int64_t rows, std::int64_t columns = 1)
      : data_(data), extents_{rows, columns} {}
  Element& operator()(std::int64_t row, std::int64_t column = 0) const {
    return data_[row * extents_[1] + column];
  }
  std::size_t extent(int dim) const { return extents_[dim]; }
  Element* data() const { return data_; }

 private:
  Element* data_;
  std::int64_t extents_[2];
};

template <class To, class From>
void deep_copy(DefaultExecutionSpace const& /*space*/, To const& to, From const& from) {
  auto const bytes = to.extent(0) * to.extent(1) * sizeof(*to.data());
  cudaMemcpyAsync(to.data(), from.data(), bytes, cudaMemcpyDefault, nullptr);
}

template <class T>
struct IndexType {
  static constexpr int threads = 0;
};
template <int Threads>
struct LaunchBounds {
  static constexpr int threads = Threads;
};

template <class Space, class... Traits>
struct RangePolicy {
  RangePolicy(Space const& /*space*/, std::int64_t from, std::int64_t to) : first(from), last(to) {}
  std::int64_t first, last;
  bool light_weight = false;
};

struct TeamMember {
  struct Scratch {
    static void* get_shmem(std::size_t /*bytes*/) { return keel::emulator::shared_memory(); }
  };

  int league_rank() const { return static_cast<int>(thread.block); }
  int team_rank() const { return thread.warp; }
  int team_size() const { return warps; }
  static void team_barrier() { keel::emulator::wait_for_block(); }
  static Scratch team_shmem() { return {}; }

  keel::emulator::Thread thread;
  int warps, lanes;
};

struct PerTeam {
  explicit PerTeam(std::size_t size) : bytes(size) {}
  std::size_t bytes;
};

template <class Space, class... Traits>
struct TeamPolicy {
  using member_type = TeamMember;
  TeamPolicy(Space const& /*space*/, int teams, int team_size, int vector_length = 1)
      : blocks(teams), warps(team_size), lanes(vector_length) {}
  TeamPolicy& set_scratch_size(int /*level*/, PerTeam size) {
    shared_bytes = size.bytes;
    return *this;
  }

  int blocks, warps, lanes;
  std::size_t shared_bytes = 0;
  bool light_weight = false;
};

namespace Experimental {

struct WorkItemProperty {
  static constexpr struct LightWeight {
  } HintLightWeight = {};
};

template <class Policy>
Policy require(Policy policy, WorkItemProperty::LightWeight /*hint*/) {
  policy.light_weight = true;
  return policy;
}

}  // namespace Experimental

template <class Space, class... Traits, class Body>
void parallel_for(std::string const& label, RangePolicy<Space, Traits...> const& range,
                  Body const& body) {
  if constexpr (std::is_same_v<Space, DefaultHostExecutionSpace>) {
    for (auto i = range.first; i < range.last; ++i) body(i);
  } else {
    constexpr int bound = std::max({0, Traits::threads...});
    constexpr int threads = bound > 0 ? bound : 1024;
    keel::emulator::launch({.label = label,
                            .blocks = (range.last - range.first + threads - 1) / threads,
                            .lanes = threads,
                            .argument_bytes = sizeof body,
                            .light_weight = range.light_weight},
                           keel::emulator::ThreadBody([range, body](keel::emulator::Thread thread) {
                             auto const i = range.first + thread.block * threads + thread.lane;
                             if (i < range.last) body(i);
                           }));
  }
}

template <class... Traits, class Body>
void parallel_for(std::string const& label, TeamPolicy<Traits...> const& teams, Body const& body) {
  keel::emulator::launch({label, teams.blocks, teams.warps, teams.lanes, true, teams.shared_bytes,
                          sizeof body, teams.light_weight},
                         keel::emulator::ThreadBody([teams, body](keel::emulator::Thread thread) {
                           body(TeamMember{thread, teams.warps, teams.lanes});
                         }));
}

/// One thread's turns in a loop over a warp's lanes, or over a block's warps.
template <class Index, bool OverLanes>
struct Turns {
  TeamMember const& member;
  Index count;

  template <class Visit>
  void each(Visit const& visit) const {
    Index const step = OverLanes ? member.lanes : member.warps;
    for (Index i = OverLanes ? member.thread.lane : member.thread.warp; i < count; i += step)
      visit(i);
  }
};

template <class Index>
Turns<Index, true> ThreadVectorRange(TeamMember const& member, Index count) {
  return {member, count};
}
template <class Index>
Turns<Index, false> TeamThreadRange(TeamMember const& member, Index count) {
  return {member, count};
}

template <class Index, bool OverLanes, class Body>
void parallel_for(Turns<Index, OverLanes> const& turns, Body const& body) {
  turns.each(body);
  if (OverLanes) keel::emulator::wait_for_warp();
}

template <class T>
struct Max {
  explicit Max(T& to) : result(to) {}
  T& result;
};

template <class Index, class Body, class T>
void parallel_reduce(Turns<Index, true> const& turns, Body const& body, Max<T> const& most) {
  T mine = std::numeric_limits<T>::lowest();
  turns.each([&](Index i) { body(i, mine); });
  most.result = static_cast<T>(
      keel::emulator::shuffle_reduce(mine, [](double a, double b) { return b > a ? b : a; }));
}

template <class Index, bool OverLanes, class Body, class T>
requires std::is_arithmetic_v<T>
void parallel_reduce(Turns<Index, OverLanes> const& turns, Body const& body, T& sum) {
  T mine = 0;
  turns.each([&](Index i) { body(i, mine); });
  if constexpr (OverLanes) {
    sum = static_cast<T>(keel::emulator::shuffle_reduce(
        mine, [](double a, double b) -> double { return static_cast<T>(a) + static_cast<T>(b); }));
  } else {
    double* const parts = keel::emulator::reduction_memory();
    parts[turns.member.thread.warp] = mine;
    keel::emulator::wait_for_block();
    sum = 0;
    for (int warp = 0; warp < turns.member.warps; ++warp) sum += static_cast<T>(parts[warp]);
  }
}

struct PerThread {
  explicit PerThread(TeamMember const& member) : lane(member.thread.lane) {}
  int lane;
};

template <class Body>
void single(PerThread thread, Body const& body) {
  if (thread.lane == 0) body();
  keel::emulator::wait_for_warp();
}

}  // namespace Kokkos
