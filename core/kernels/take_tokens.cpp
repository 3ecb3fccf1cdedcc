// The kernels that move values between tokens and other tokens, or their examples.

#include <keel/places.hpp>

#include "kernels/families.hpp"
#include "kernels/loops.hpp"

namespace keel::kernels {
namespace {

/// Where the tokens to take lie in this rank's part of the rows.
struct Taken {
  Taken(TensorRef const& rows, TensorRef const& given)
      : indices(data<std::int32_t>(given)),
        total(count(given)),
        per_row(total / rows.type.shape[0]),
        first(rows.offset[1]),
        length(rows.type.shape[1]),
        width(extent(rows, 2, rows.type.shape.size())) {}

  /// The offset of the token's features, or -1 if it is not here.
  KEEL_INLINE Index operator()(Index i) const {
    Index const local = indices[i] - first;
    return local < 0 || local >= length ? -1 : (i / per_row * length + local) * width;
  }

  std::int32_t const* indices;
  Index total;
  Index per_row;
  Index first;
  Index length;
  Index width;
};

template <class T>
void take_tokens(Launch const& launch) {
  if (count(launch.outputs[0]) == 0) return;
  Taken const taken(launch.inputs[0], launch.inputs[1]);
  auto const* x = data<T>(launch.inputs[0]);
  auto* y = data<T>(launch.outputs[0]);
  for_each_row(
      launch, "take_tokens", taken.total, taken.width, KOKKOS_LAMBDA(Row const& row) {
        Index const from = taken(row.index);
        auto* to = y + row.index * taken.width;
        if (from < 0) return row.each(taken.width, [&](Index j) { to[j] = T{}; });
        row.each(taken.width, [&](Index j) { to[j] = x[from + j]; });
      });
}

template <class T>
void take_tokens_gradient(Launch const& launch) {
  if (count(launch.outputs[0]) == 0) return;
  Taken const taken(launch.outputs[0], launch.inputs[1]);
  auto const* dy = data<T>(launch.inputs[0]);
  auto const* repeats = launch.inputs.size() > 2 ? data<std::int32_t>(launch.inputs[2]) : nullptr;
  auto* dx = data<T>(launch.outputs[0]);
  for_each(
      launch, "take_tokens.clear", count(launch.outputs[0]),
      KOKKOS_LAMBDA(Index i) { dx[i] = 0.0F; });
  for_each_row(
      launch, "take_tokens.gradient", taken.total, taken.width, KOKKOS_LAMBDA(Row const& row) {
        Index const to = taken(row.index);
        if (to < 0 || (repeats != nullptr && repeats[2 * row.index] == 0)) return;
        auto const* own = dy + row.index * taken.width;
        if (repeats == nullptr || repeats[2 * row.index + 1] < 0)
          return row.each(taken.width, [&](Index j) { dx[to + j] = own[j]; });
        Index const first = row.index - row.index % taken.per_row;
        // Following the links costs more than adding, so each walk serves several features.
        constexpr int together = 8;
        row.each((taken.width + together - 1) / together, [&](Index group) {
          Index const j = group * together;
          Index const rest = taken.width - j;
          float sums[together] = {};
          for (Index at = row.index - first; at >= 0; at = repeats[2 * (first + at) + 1]) {
            auto const* const from = dy + (first + at) * taken.width + j;
            for (int i = 0; i < together; ++i) sums[i] += i < rest ? float{from[i]} : 0.0F;
          }
          for (int i = 0; i < together; ++i) {
            if (i < rest) dx[to + j + i] = sums[i];
          }
        });
      });
}

/// Which of this rank's sums each of its tokens belongs to.
struct Groups {
  Groups(Launch const& launch, TensorRef const& tokens, TensorRef const& sums)
      : groups(data<std::int32_t>(launch.inputs[1])),
        places(places_of(launch)),
        first_example(launch.step.first_example + sums.offset[0]),
        seq(tokens.type.shape[1]),
        each(sums.type.shape[1]),
        width(row_width(tokens)) {}

  /// -1 for none.
  KEEL_INLINE Index operator()(Index token) const {
    Index const example = places == nullptr ? token / seq : places[token].example - first_example;
    return example < 0 || groups[token] < 0 || groups[token] >= each
               ? -1
               : example * each + groups[token];
  }

  std::int32_t const* groups;
  Place const* places;
  Index first_example;
  Index seq;
  Index each;
  Index width;
};

// In fp64, since preferences are small differences between sums of many log-probabilities.
template <class T>
void sum_tokens(Launch const& launch) {
  Groups const groups(launch, launch.inputs[0], launch.outputs[0]);
  auto const* x = data<T>(launch.inputs[0]);
  auto* y = data<float>(launch.outputs[0]);
  Index const tokens = row_count(launch.inputs[0]);
  for_each(
      launch, "sum_tokens", count(launch.outputs[0]), KOKKOS_LAMBDA(Index i) {
        Index const group = i / groups.width;
        bool const is_padded = groups.places == nullptr;
        Index const first = is_padded ? group / groups.each * groups.seq : 0;
        double sum = 0;
        for (Index token = first; token < (is_padded ? first + groups.seq : tokens); ++token) {
          if (groups(token) == group)
            sum += static_cast<float>(x[token * groups.width + i % groups.width]);
        }
        y[i] = static_cast<float>(sum);
      });
}

template <class T>
void sum_tokens_gradient(Launch const& launch) {
  Groups const groups(launch, launch.outputs[0], launch.inputs[0]);
  auto const* dy = data<float>(launch.inputs[0]);
  auto* dx = data<T>(launch.outputs[0]);
  for_each(
      launch, "sum_tokens.gradient", count(launch.outputs[0]), KOKKOS_LAMBDA(Index i) {
        Index const group = groups(i / groups.width);
        dx[i] = group < 0 ? 0.0F : dy[group * groups.width + i % groups.width];
      });
}

}  // namespace

void add_take_tokens_kernels(Registry& registry) {
  registry.add_kernel("take_tokens", [](Launch const& launch) {
    bool const is_narrow = size_of(launch.inputs[0].type.dtype) == 2;
    is_narrow ? take_tokens<std::uint16_t>(launch) : take_tokens<std::uint32_t>(launch);
  });
  registry.add_kernel("sum_tokens", KEEL_TYPED(sum_tokens, inputs[0]));
  registry.add_kernel("sum_tokens.gradient", KEEL_TYPED(sum_tokens_gradient, outputs[0]));
  registry.add_kernel("take_tokens.gradient", KEEL_TYPED(take_tokens_gradient, inputs[0]));
}

}  // namespace keel::kernels
