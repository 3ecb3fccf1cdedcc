#pragma once

#include <algorithm>
#include <cstddef>
#include <keel/kernel.hpp>
#include <utility>

// Loops that are told which arrays they read and write, so that a GPU can move 16 bytes at a time:
//
//     for_each_element(launch, "square", count(out),
//                      KOKKOS_LAMBDA(Index, T x, T& y) { y = x * x; }, input, output);
//
// A pointer to const is read, any other is written, and updated(pointer) is both. The body gets the
// index and an element of each. It must change nothing else: a GPU also calls it on zeros, with the
// last index, and drops the results. Addresses change the speed, but no bit.
namespace keel {

template <class T>
struct Updated {
  T* data;
};

template <class T>
KEEL_INLINE Updated<T> updated(T* data) {
  return {data};
}

namespace detail {

template <class T>
KEEL_INLINE T* start_of(T* operand) {
  return operand;
}
template <class T>
KEEL_INLINE T* start_of(Updated<T> operand) {
  return operand.data;
}

template <class Operand>
using Pointee = std::remove_pointer_t<decltype(start_of(std::declval<Operand>()))>;

template <std::size_t I, class Operand>
struct Held {
  Operand operand;
};

template <class Numbers, class... Operands>
struct NumberedOperands;

/// A tuple that a GPU can use.
template <std::size_t... I, class... Operands>
struct NumberedOperands<std::index_sequence<I...>, Operands...> : Held<I, Operands>... {
  explicit NumberedOperands(Operands... operands) : Held<I, Operands>{operands}... {}

  template <class Visit>
  KEEL_INLINE decltype(auto) apply(Visit const& visit) const {
    return visit(static_cast<Held<I, Operands> const&>(*this).operand...);
  }
};

template <class... Operands>
using OperandList = NumberedOperands<std::index_sequence_for<Operands...>, Operands...>;

template <class Body, class... Operands>
struct EachElement {
  Body body;
  OperandList<Operands...> operands;

  KEEL_INLINE void operator()(Index i) const {
    operands.apply([&](Operands... each) { body(i, start_of(each)[i]...); });
  }
};

#ifdef KOKKOS_ENABLE_CUDA

/// How many neighbouring elements a thread takes: 16 bytes of the narrowest operand.
template <class... Operands>
constexpr int pack_size = 16 / std::min({sizeof(float), sizeof(Pointee<Operands>)...});

/// Elements [first, first + length) of all operands.
struct PackPlace {
  Index first;
  int length;
  bool wide;  // it is whole, and aligned in each operand
};

template <int N, class... Operands>
KEEL_INLINE PackPlace place_of(Index pack, Index total, Operands... operands) {
  Index const first = pack * N;
  int const length = total - first < N ? static_cast<int>(total - first) : N;
  auto const addresses = (reinterpret_cast<std::uintptr_t>(start_of(operands)) | ... | 0U);
  return {first, length, length == N && addresses % 16 == 0};
}

/// A pack as it lies in memory. All operands are fetched before any is taken apart, so that their
/// loads overlap.
template <int N, class Operand>
struct Fetched {
  using T = std::remove_const_t<Pointee<Operand>>;
  static constexpr int quads = N * sizeof(T) / 16;
  static constexpr bool is_written = !std::is_const_v<Pointee<Operand>>;
  static constexpr bool is_read = !is_written || !std::is_pointer_v<Operand>;

  KEEL_INLINE Fetched(Operand operand, PackPlace const& place)
      : start(start_of(operand) + place.first) {
    if (is_read && place.wide) {
      for (int i = 0; i < quads; ++i) words[i] = reinterpret_cast<uint4 const*>(start)[i];
      return;
    }
    T values[N] = {};
    for (int k = 0; is_read && k < N; ++k) {
      if (k < place.length) values[k] = start[k];
    }
    memcpy(static_cast<void*>(words), values, sizeof values);
  }

  Pointee<Operand>* start;
  alignas(16) uint4 words[quads];
};

template <int N, class Operand>
struct Pack {
  using Source = Fetched<N, Operand>;

  KEEL_INLINE explicit Pack(Source const& source) : start(source.start) {
    memcpy(static_cast<void*>(values), source.words, sizeof values);
  }

  KEEL_INLINE void store([[maybe_unused]] PackPlace const& place) const {
    if constexpr (Source::is_written) {
      if (place.wide) {
        alignas(16) uint4 words[Source::quads];
        memcpy(static_cast<void*>(words), values, sizeof values);
        for (int i = 0; i < Source::quads; ++i) reinterpret_cast<uint4*>(start)[i] = words[i];
        return;
      }
      for (int k = 0; k < N; ++k) {
        if (k < place.length) start[k] = values[k];
      }
    }
  }

  Pointee<Operand>* start;
  typename Source::T values[N];
};

template <int N, class Visit, class... Operands>
KEEL_INLINE void visit_packs(PackPlace const& place, Visit const& visit,
                             Pack<N, Operands>... packs) {
  KEEL_UNROLL
  for (int k = 0; k < N; ++k) {
    bool const real = k < place.length;
    visit(k, real, place.first + (real ? k : place.length - 1), packs.values[k]...);
  }
  (packs.store(place), ...);
}

template <int N, class Visit, class... Operands>
KEEL_INLINE void visit_fetched(PackPlace const& place, Visit const& visit,
                               Fetched<N, Operands> const&... fetched) {
  visit_packs<N>(place, visit, Pack<N, Operands>(fetched)...);
}

/// Calls visit(k, whether it is before the end, index, elements...) for each k below N.
template <int N, class Visit, class... Operands>
KEEL_INLINE void visit_pack(Index pack, Index total, Visit const& visit, Operands... operands) {
  auto const place = place_of<N>(pack, total, operands...);
  visit_fetched<N>(place, visit, Fetched<N, Operands>(operands, place)...);
}

template <class Body, class... Operands>
KEEL_INLINE void run_pack(Index pack, Index total, Body const& body, Operands... operands) {
  visit_pack<pack_size<Operands...>>(
      pack, total, [&](int, bool, Index i, Pointee<Operands>&... values) { body(i, values...); },
      operands...);
}

template <class Body, class... Operands>
struct EachPack {
  Body body;
  OperandList<Operands...> operands;
  Index total;

  KEEL_INLINE void operator()(Index pack) const {
    operands.apply([&](Operands... each) { run_pack(pack, total, body, each...); });
  }
};

template <class... Operands>
KEEL_INLINE Index pack_count(Index total) {
  return (total + pack_size<Operands...> - 1) / pack_size<Operands...>;
}

#endif

}  // namespace detail

/// Calls body(i, elements...) for each i in [0, total), on the host if the launch says so.
template <class Body, class... Operands>
void for_each_element(Launch const& launch, char const* label, Index total, Body const& body,
                      Operands... operands) {
  detail::OperandList<Operands...> const list(operands...);
#ifdef KOKKOS_ENABLE_CUDA
  if (!launch.on_host) {
    return detail::for_each_on_device(launch, label, detail::pack_count<Operands...>(total),
                                      detail::EachPack<Body, Operands...>{body, list, total});
  }
#endif
  detail::for_each_on_host(launch, label, total,
                           detail::EachElement<Body, Operands...>{body, list});
}

/// Row::each, with operands.
template <class Workers, class Body, class... Operands>
KEEL_INLINE void each_element(Workers const& row, Index width, Body const& body,
                              Operands... operands) {
#ifdef KOKKOS_ENABLE_CUDA
  row.each(detail::pack_count<Operands...>(width),
           [&](Index pack) { detail::run_pack(pack, width, body, operands...); });
#else
  row.each(width, [&](Index j) { body(j, detail::start_of(operands)[j]...); });
#endif
}

/// Row::sum, with operands.
template <class Workers, class Term, class... T>
KEEL_INLINE float sum_elements(Workers const& row, Index width, Term const& term,
                               T const*... operands) {
#ifdef KOKKOS_ENABLE_CUDA
  return row.sum(detail::pack_count<T const*...>(width), [&](Index pack) {
    float sum = 0;
    auto const add = [&](int, bool real, Index j, T... values) {
      float const value = term(j, values...);
      sum += real ? value : 0.0F;
    };
    detail::visit_pack<detail::pack_size<T const*...>>(pack, width, add, operands...);
    return sum;
  });
#else
  return row.sum(width, [&](Index j) { return term(j, operands[j]...); });
#endif
}

}  // namespace keel
