#include <keel/places.hpp>

#include "kernels/loops.hpp"
#include "kernels/mixers.hpp"

namespace keel::kernels {
namespace {

/// So many neighbouring features have their sums in one worker's registers.
constexpr Index abreast = Row::workers == 1 ? 32 : 1;

/// Sums a token and its neighbours in the document: the earlier ones, or for a gradient the later.
template <class T>
struct Convolution {
  T const* x;
  T* y;
  float const* gains;  // [width, features], by lag
  T* recent;           // in sampling, [slots, width, features]
  TokenPlaces places;
  Tiles tiles;
  Index width;
  bool backward;

  KEEL_INLINE T* kept(Place const& place, Index lag) const {
    return recent + (place.example * width + (place.before - lag) % width) * tiles.width;
  }

  KEEL_INLINE T const* neighbour(Index token, Place const& place, Index lag) const {
    if (recent != nullptr && (lag > token || places[token - lag].example != place.example))
      return kept(place, lag);
    return x + (backward ? token + lag : token - lag) * tiles.width;
  }

  template <int N>
  KEEL_INLINE void sum(Index token, Place const& place, Index first) const {
    Index const reach = backward ? place.after : place.before;
    float sums[N] = {};
    for (Index lag = 0; lag < width && lag <= reach; ++lag) {
      T const* const values = neighbour(token, place, lag) + first;
      float const* const gain = gains + lag * tiles.width + first;
      KEEL_SIMD
      for (int j = 0; j < N; ++j) sums[j] += gain[j] * float{values[j]};
    }
    KEEL_SIMD
    for (int j = 0; j < N; ++j) y[token * tiles.width + first + j] = sums[j];
  }

  KEEL_INLINE void operator()(Row const& row) const {
    Index const token = tiles.row(row.index);
    Index const first = tiles.first(row.index);
    Index const length = tiles.length(row.index);
    Index const whole = length / abreast * abreast;
    Place const place = places[token];
    row.each(Row::workers, [&](Index worker) {
      for (Index j = worker * abreast; j < whole; j += Row::workers * abreast)
        sum<abreast>(token, place, first + j);
      for (Index j = whole + worker; j < length; j += Row::workers) sum<1>(token, place, first + j);
    });
  }
};

/// Keeps the last inputs of each text, once nobody reads what they replace.
template <class T>
void keep_recent(Launch const& launch, Convolution<T> const& conv, Index tokens) {
  Index const features = conv.tiles.width;
  for_each_row(
      launch, "causal_conv.remember", tokens, features, KOKKOS_LAMBDA(Row const& row) {
        Place const place = conv.places[row.index];
        Index const later = row.index + conv.width;
        if (later < tokens && conv.places[later].example == place.example) return;
        T* const kept = conv.kept(place, 0);
        row.each(features, [&](Index j) { kept[j] = float{conv.x[row.index * features + j]}; });
      });
}

template <class T>
void convolve(Launch const& launch, bool backward) {
  auto const& x = launch.inputs[0];
  auto const* const weight = data<T const>(launch.inputs[1]);
  Index const tokens = row_count(x);
  Index const features = row_width(x);
  Index const width = last_dim(launch.inputs[1]);
  auto* const gains = scratch_of<float>(launch, features * width * 4);
  for_each(
      launch, "causal_conv.gains", features, KOKKOS_LAMBDA(Index j) {
        for (Index lag = 0; lag < width; ++lag)
          gains[lag * features + j] = weight[j * width + width - 1 - lag];
      });
  auto const state =
      backward ? std::nullopt : find_operand(launch.attrs, launch.inputs.size(), "recent");
  Convolution<T> const conv{data<T const>(x),
                            data<T>(launch.outputs[0]),
                            gains,
                            state ? data<T>(launch.inputs[*state]) : nullptr,
                            TokenPlaces(launch, x),
                            Tiles(features),
                            width,
                            backward};
  for_each_row(launch, "causal_conv", tokens * conv.tiles.per_row, std::min(features, Tiles::size),
               conv);
  if (state) keep_recent(launch, conv, tokens);
}

template <class T>
void conv_forward(Launch const& launch) {
  convolve<T>(launch, false);
}

template <class T>
void conv_input_gradient(Launch const& launch) {
  convolve<T>(launch, true);
}

/// Sums groups of tokens lag by lag, and then the groups into the weight's own order.
template <class T>
void conv_weight_gradient(Launch const& launch) {
  auto const* const dy = data<T const>(launch.inputs[0]);
  auto const* const x = data<T const>(launch.inputs[1]);
  auto const& out = launch.outputs[0];
  Index const tokens = row_count(launch.inputs[0]);
  Index const features = row_width(launch.inputs[0]);
  Index const width = last_dim(out);
  Index const groups = scratch::row_groups(tokens, count(out));
  auto* const parts = scratch_of<float>(launch, scratch::row_sum_bytes(tokens, count(out)));
  TokenPlaces const places(launch, launch.inputs[0]);
  // Narrower than Tiles, since there may be few groups.
  constexpr Index strip = Row::workers == 1 ? 512 : Row::workers;
  Index const strips = ceil_div(features, strip);
  for_each_row(
      launch, "causal_conv.weight_gradient", groups * strips, tokens / groups * strip,
      KOKKOS_LAMBDA(Row const& row) {
        Index const group = row.index / strips;
        Index const first = row.index % strips * strip;
        Index const length = features - first < strip ? features - first : Index{strip};
        float* const part = parts + group * width * features + first;
        for (Index lag = 0; lag < width; ++lag)
          row.each(length, [&](Index j) { part[lag * features + j] = 0; });
        for (Index t = tokens * group / groups, end = tokens * (group + 1) / groups; t < end; ++t) {
          Index const at = t * features + first;
          for (Index lag = 0, reach = places[t].before; lag < width && lag <= reach; ++lag) {
            row.each(length, [&](Index j) {
              part[lag * features + j] += float{dy[at + j]} * float{x[at - lag * features + j]};
            });
          }
        }
      });
  auto* const totals = data<float>(out);
  bool const accumulate = out.accumulate;
  for_each(
      launch, "causal_conv.weight_gradient", count(out), KOKKOS_LAMBDA(Index i) {
        Index const lag = width - 1 - i % width;
        float sum = 0;
        for (Index group = 0; group < groups; ++group)
          sum += parts[(group * width + lag) * features + i / width];
        totals[i] = accumulate ? totals[i] + sum : sum;
      });
}

}  // namespace

void add_causal_conv_kernels(Registry& registry) {
  registry.add_kernel("causal_conv", KEEL_TYPED(conv_forward, inputs[0]));
  registry.add_kernel("causal_conv.input_gradient", KEEL_TYPED(conv_input_gradient, inputs[0]));
  registry.add_kernel("causal_conv.weight_gradient", KEEL_TYPED(conv_weight_gradient, inputs[0]));
}

}  // namespace keel::kernels
