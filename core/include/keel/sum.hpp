#pragma once

#include <keel/kernel.hpp>

namespace keel {

/// What `add_sums` needs of the start of Launch::scratch.
constexpr std::int64_t sum_scratch_bytes = 16384;

namespace detail {

#ifdef KOKKOS_ENABLE_CUDA

constexpr int sum_threads = 256;

KEEL_INLINE double team_sum(Row::Member const& team, double own) {
  double sum = 0;
  Kokkos::parallel_reduce(
      Kokkos::TeamThreadRange(team, team.team_size()), [&](int, double& part) { part += own; },
      sum);
  team.team_barrier();  // Kokkos 3.4 lets the next reduction overwrite what this one is reading
  return sum;
}

#endif

/// Sums one share of the terms into its own place in `parts`.
template <int N, class Terms>
struct SumPart {
  Terms terms;
  Index total;
  Index share;
  double* parts;

  __attribute__((noinline, flatten)) void on_host(Index part) const {
    constexpr int lanes = 16;
    Terms const local = terms;
    double lane_sums[N][lanes] = {};
    auto const add = [&](Index i, int lane) {
      double term[N] = {};
      local(i, term);
      for (int k = 0; k < N; ++k) lane_sums[k][lane] += term[k];
    };
    Index i = part * share;
    Index const last = i + share < total ? i + share : total;
    for (; i + lanes <= last; i += lanes) {
      KEEL_SIMD
      for (int lane = 0; lane < lanes; ++lane) add(i + lane, lane);
    }
    for (; i < last; ++i) add(i, 0);
    for (int k = 0; k < N; ++k) {
      double sum = 0;
      for (double const lane_sum : lane_sums[k]) sum += lane_sum;
      parts[part * N + k] = sum;
    }
  }

#ifdef KOKKOS_ENABLE_CUDA
  KEEL_INLINE void operator()(Kokkos::TeamPolicy<DeviceSpace>::member_type const& team) const {
    Index const part = team.league_rank();
    Index const first = part * share;
    Index const length = first + share < total ? share : total - first;
    double own[N] = {};
    for (Index j = team.team_rank(); j < length; j += sum_threads) {
      double term[N] = {};
      terms(first + j, term);
      for (int k = 0; k < N; ++k) own[k] += term[k];
    }
    for (int k = 0; k < N; ++k) {
      double const sum = team_sum(team, own[k]);
      if (team.team_rank() == 0) parts[part * N + k] = sum;
    }
  }
#endif
};

template <int N>
struct JoinParts {
  double const* parts;
  Index count;
  double* sums;

  KEEL_INLINE void operator()(Index k) const {
    double sum = 0;
    for (Index part = 0; part < count; ++part) sum += parts[part * N + k];
    sums[k] += sum;
  }

#ifdef KOKKOS_ENABLE_CUDA
  KEEL_INLINE void operator()(Row::Member const& team) const {
    Index const k = team.league_rank();
    double own = 0;
    for (Index part = team.team_rank(); part < count; part += sum_threads)
      own += parts[part * N + k];
    double const sum = team_sum(team, own);
    if (team.team_rank() == 0) sums[k] += sum;
  }
#endif
};

}  // namespace detail

/// For each i in [0, total), terms(i, double* term) sets N terms, and sums[k] grows by each
/// term[k]. The order of the additions depends on `total` alone, not on the number of threads.
template <int N, class Terms>
void add_sums(Launch const& launch, char const* label, Index total, Terms const& terms,
              double* sums) {
  constexpr Index most_parts = sum_scratch_bytes / sizeof(double) / N;
  Index const grain = Row::workers == 1 || launch.on_host ? 4096 : 512;
  static_assert(N > 0 && most_parts > 0);
  if (total == 0) return;
  if (launch.scratch.size() < sum_scratch_bytes) {
    throw std::logic_error("add_sums needs sum_scratch_bytes of scratch");
  }
  Index const share = (total + most_parts * grain - 1) / (most_parts * grain) * grain;
  Index const part_count = (total + share - 1) / share;
  auto* const parts = reinterpret_cast<double*>(launch.scratch.data());
  detail::SumPart<N, Terms> const task{terms, total, share, parts};
  detail::JoinParts<N> const join{parts, part_count, sums};
#ifdef KOKKOS_ENABLE_CUDA
  if (!launch.on_host) {
    detail::for_each_team(launch, label, {part_count, detail::sum_threads, 1}, task);
    return detail::for_each_team(launch, label, {N, detail::sum_threads, 1}, join);
  }
#endif
  detail::run_on_host(host_space(launch), label, part_count, total,
                      [task](Index part) { task.on_host(part); });
  detail::for_each_on_host(launch, label, N, join);
}

}  // namespace keel
