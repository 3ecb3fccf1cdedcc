#pragma once

#include <Kokkos_Core.hpp>
#include <cmath>
#include <cstdint>
#include <keel/half.hpp>
#include <keel/launch.hpp>
#include <keel/stamp.hpp>
#include <stdexcept>
#include <type_traits>

// What a kernel needs in order to run on the host's threads and on a GPU from one source.
// nvcc wants each KOKKOS_LAMBDA inside a named function with a plain return type, so a generic
// lambda given to with_float_type should do no more than call a function template.

KEEL_STAMP_NOTE(keel_kernel_stamp);

/// Vectorises a loop without checks for overlap, so that addresses cannot change its bits.
#if defined(_OPENMP) && !defined(__CUDA_ARCH__)
#define KEEL_SIMD _Pragma("omp simd")
#else
#define KEEL_SIMD
#endif

/// Unrolls a loop on a GPU, so that the arrays that it indexes can stay in registers.
#ifdef __CUDA_ARCH__
#define KEEL_UNROLL _Pragma("unroll")
#else
#define KEEL_UNROLL
#endif

// NOLINTBEGIN(bugprone-macro-parentheses): a template's name cannot stand in parentheses
/// A Kernel that calls `function<T>(launch)`, where T is how one of its operands is stored:
///
///     registry.add_kernel("mine", KEEL_TYPED(forward, inputs[0]));
#define KEEL_TYPED(function, operand)                                              \
  [](::keel::Launch const& launch) {                                               \
    ::keel::with_float_type(launch.operand.type.dtype,                             \
                            [&](auto zero) { function<decltype(zero)>(launch); }); \
  }
// NOLINTEND(bugprone-macro-parentheses)

namespace keel {

using Index = std::int64_t;
using DeviceSpace = Kokkos::DefaultExecutionSpace;
using HostSpace = Kokkos::DefaultHostExecutionSpace;

/// Where a kernel runs, unless Launch::on_host is set.
inline DeviceSpace const& device_space(Launch const& launch) {
  return *static_cast<DeviceSpace const*>(launch.space);
}

/// Where a kernel runs if Launch::on_host is set.
inline HostSpace const& host_space(Launch const& launch) {
  return *static_cast<HostSpace const*>(launch.space);
}

template <class T>
T* data(TensorRef const& tensor) {
  return static_cast<T*>(tensor.data);
}

/// How many elements this rank has.
inline Index count(TensorRef const& tensor) { return elements(tensor.type.shape); }

/// The product of the local dimensions [first, last).
inline Index extent(TensorRef const& tensor, std::size_t first, std::size_t last) {
  Index product = 1;
  for (auto dim = first; dim < last; ++dim) product *= tensor.type.shape[dim];
  return product;
}

/// How many tokens, or examples, this rank has.
inline Index row_count(TensorRef const& tensor) { return extent(tensor, 0, tensor.type.leading); }

/// How many features each of them has here.
inline Index row_width(TensorRef const& tensor) {
  return extent(tensor, tensor.type.leading, tensor.type.shape.size());
}

template <class T>
using RowsView = Kokkos::View<T**, Kokkos::LayoutRight, DeviceSpace, Kokkos::MemoryUnmanaged>;

/// A tensor in device memory as [row_count, row_width].
template <class T>
RowsView<T> rows_view(TensorRef const& tensor) {
  return RowsView<T>(data<T>(tensor), row_count(tensor), row_width(tensor));
}

/// Calls `visit` with a value of the storage type: float, BFloat16 or Float16.
template <class Visit>
void with_float_type(DType dtype, Visit const& visit) {
  switch (dtype) {
    case DType::f32: return visit(float{});
    case DType::bf16: return visit(BFloat16{});
    case DType::f16: return visit(Float16{});
    default: throw std::logic_error("a kernel for floats was given " + to_string(dtype));
  }
}

namespace detail {

/// Waking the other threads costs more than this many elements do.
constexpr Index least_parallel_work = 8192;

template <class Body>
struct HostBlocks {
  static constexpr Index size = 1024;
  Body body;
  Index total;

  __attribute__((noinline, flatten)) void operator()(Index block) const {
    Body const local = body;  // no store can alias a copy, so its members stay in registers
    Index const first = block * size;
    Index const last = first + size < total ? first + size : total;
    KEEL_SIMD
    for (Index i = first; i < last; ++i) local(i);
  }
};

/// Calls a task of any type. With one Kokkos loop for all of them, kernels compile much sooner.
struct AnyTask {
  void const* task;
  void (*call)(void const* task, Index index);

  void operator()(Index index) const { call(task, index); }
};

__attribute__((noinline)) inline void run_any_on_host(HostSpace const& space, char const* label,
                                                      Index tasks, Index work,
                                                      AnyTask const& task) {
  if (work < least_parallel_work) {
    for (Index i = 0; i < tasks; ++i) task(i);
    return;
  }
  Kokkos::parallel_for(
      label, Kokkos::RangePolicy<HostSpace, Kokkos::IndexType<Index>>(space, 0, tasks), task);
}

template <class Task>
void run_on_host(HostSpace const& space, char const* label, Index tasks, Index work,
                 Task const& task) {
  auto const call = [](void const* any, Index index) { (*static_cast<Task const*>(any))(index); };
  run_any_on_host(space, label, tasks, work, {&task, call});
}

template <class Body>
void for_each_on_host(Launch const& launch, char const* label, Index total, Body const& body) {
  using Blocks = HostBlocks<Body>;
  run_on_host(host_space(launch), label, (total + Blocks::size - 1) / Blocks::size, total,
              Blocks{body, total});
}

#ifdef KOKKOS_ENABLE_CUDA

/// Otherwise Kokkos sends over 512 bytes of arguments through constant memory, and the host waits.
template <class Policy>
auto light_weight(Policy const& policy) {
  using Property = Kokkos::Experimental::WorkItemProperty;
  return Kokkos::Experimental::require(policy, Property::HintLightWeight);
}

template <class Body>
void for_each_on_device(Launch const& launch, char const* label, Index total, Body const& body) {
  // Small blocks, so that a tensor of a few MiB still fills the GPU.
  using Policy =
      Kokkos::RangePolicy<DeviceSpace, Kokkos::IndexType<Index>, Kokkos::LaunchBounds<128>>;
  if (total == 0) return;
  Kokkos::parallel_for(label, light_weight(Policy(device_space(launch), 0, total)), body);
}

struct TeamShape {
  Index teams;
  int threads, lanes;
  std::size_t shared_bytes = 0;
};

template <class Body>
void for_each_team(Launch const& launch, char const* label, TeamShape shape, Body const& body) {
  if (shape.teams == 0) return;
  auto policy = light_weight(Kokkos::TeamPolicy<DeviceSpace>(
      device_space(launch), static_cast<int>(shape.teams), shape.threads, shape.lanes));
  if (shape.shared_bytes > 0) policy.set_scratch_size(0, Kokkos::PerTeam(shape.shared_bytes));
  Kokkos::parallel_for(label, policy, body);
}

#endif

}  // namespace detail

/// Calls body(i) for each i in [0, total), threaded and vectorised, on the host if the launch says
/// so. No call may read what another writes.
template <class Body>
void for_each(Launch const& launch, char const* label, Index total, Body const& body) {
#ifdef KOKKOS_ENABLE_CUDA
  if (!launch.on_host) return detail::for_each_on_device(launch, label, total, body);
#endif
  detail::for_each_on_host(launch, label, total, body);
}

#ifdef KOKKOS_ENABLE_CUDA

/// One row's workers: the lanes of a warp. Code outside the loops below runs in every lane.
struct Row {
  using Member = Kokkos::TeamPolicy<DeviceSpace>::member_type;
  static constexpr int workers = 32;
  Index index;
  Member const& member;

  template <class Body>
  KEEL_INLINE void each(Index width, Body const& body) const {
    Kokkos::parallel_for(Kokkos::ThreadVectorRange(member, width), body);
  }

  template <class Term>
  KEEL_INLINE float sum(Index width, Term const& term) const {
    float total = 0;
    Kokkos::parallel_reduce(
        Kokkos::ThreadVectorRange(member, width), [&](Index j, float& part) { part += term(j); },
        total);
    return total;
  }

  template <class Term>
  KEEL_INLINE float max(Index width, Term const& term) const {
    float most = 0;
    Kokkos::parallel_reduce(
        Kokkos::ThreadVectorRange(member, width),
        [&](Index j, float& part) { part = fmaxf(part, term(j)); }, Kokkos::Max<float>(most));
    // Kokkos starts from the lowest finite float.
    return most > -0x1.fffffep127F ? most : -INFINITY;
  }

  template <class Body>
  KEEL_INLINE void once(Body const& body) const {
    Kokkos::single(Kokkos::PerThread(member), body);
  }
};

namespace detail {

template <class Body>
struct WarpRows {
  static constexpr int per_team = 4;
  Body body;
  Index rows;

  KEEL_INLINE void operator()(Row::Member const& member) const {
    Index const row = Index{member.league_rank()} * per_team + member.team_rank();
    if (row < rows) body(Row{row, member});
  }
};

}  // namespace detail

#else

/// One row's workers: a thread's vector lanes here, a warp on a GPU. There, code outside these
/// loops runs in every lane, so write to memory only inside `each` or `once`.
struct Row {
  /// How many have local variables of their own. In `each(workers, ...)` each makes one call.
  static constexpr int workers = 1;
  Index index;

  /// Calls body(j) for each j in [0, width). No call may read what another writes.
  template <class Body>
  KEEL_INLINE void each(Index width, Body const& body) const {
    KEEL_SIMD
    for (Index j = 0; j < width; ++j) body(j);
  }

  /// Adds term(j) in an order that depends on the width alone.
  template <class Term>
  KEEL_INLINE float sum(Index width, Term const& term) const {
    return reduce(width, 0, term, [](float a, float b) { return a + b; });
  }

  /// The largest term(j) that is not NaN, or -inf.
  template <class Term>
  KEEL_INLINE float max(Index width, Term const& term) const {
    return reduce(width, -INFINITY, term, [](float a, float b) { return b > a ? b : a; });
  }

  template <class Body>
  KEEL_INLINE void once(Body const& body) const {
    body();
  }

 private:
  template <class Term, class Join>
  KEEL_INLINE static float reduce(Index width, float start, Term const& term, Join const& join) {
    constexpr int lanes = 16;
    float part[lanes];
    for (float& lane : part) lane = start;
    Index j = 0;
    for (; j + lanes <= width; j += lanes) {
      KEEL_SIMD
      for (int lane = 0; lane < lanes; ++lane) part[lane] = join(part[lane], term(j + lane));
    }
    for (int lane = 0; lane < 8; ++lane) part[lane] = join(part[lane], part[lane + 8]);
    for (int lane = 0; lane < 4; ++lane) part[lane] = join(part[lane], part[lane + 4]);
    float total = join(join(part[0], part[2]), join(part[1], part[3]));
    for (; j < width; ++j) total = join(total, term(j));
    return total;
  }
};

namespace detail {

template <class Body>
struct HostRowTask {
  Body body;

  // Not inlined, so that the threaded and the serial path run the very same instructions.
  __attribute__((noinline, flatten)) void operator()(Index row) const {
    Body const local = body;
    local(Row{row});
  }
};

}  // namespace detail

#endif

/// Calls body(Row const&) for each of `rows` rows of device memory. `width` is about how many
/// elements a row works on.
template <class Body>
void for_each_row(Launch const& launch, char const* label, Index rows, [[maybe_unused]] Index width,
                  Body const& body) {
#ifdef KOKKOS_ENABLE_CUDA
  using Task = detail::WarpRows<Body>;
  Index const teams = (rows + Task::per_team - 1) / Task::per_team;
  detail::for_each_team(launch, label, {teams, Task::per_team, Row::workers}, Task{body, rows});
#else
  detail::run_on_host(host_space(launch), label, rows, rows * width,
                      detail::HostRowTask<Body>{body});
#endif
}

}  // namespace keel
