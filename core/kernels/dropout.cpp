#include "kernels/dropout.hpp"

#include <keel/places.hpp>

#include "kernels/loops.hpp"

namespace keel {
namespace kernels {
namespace {

template <class T>
void drop_by_coordinates(Launch const& launch) {
  auto const& out = launch.outputs[0];
  auto const* x = data<T>(launch.inputs[0]);
  auto* y = data<T>(out);
  Index const width = last_dim(out);
  Index const lines = line_count(out);
  if (lines * width == 0) return;

  // Examples are numbered over the whole step, and elements within one whole example.
  bool const batched = out.type.leading > 0;
  auto strides = stretched_strides(out.whole, out.whole.size());
  if (batched) strides[0] = 0;
  Index origin = 0;
  for (std::size_t dim = 0; dim < strides.size(); ++dim) origin += out.offset[dim] * strides[dim];
  auto const start = line_starts(out.type.shape, strides);
  Index const first_example = batched ? launch.step.first_example + out.offset[0] : 0;
  Index const per_example = batched ? lines * width / out.type.shape[0] : lines * width;
  // A tensor of shape [batch] has a new example, not a new element, at each step along its line.
  Index const example_step = batched && strides.size() == 1 ? 1 : 0;

  DropoutMask const mask(launch, number(launch, "rate"));
  for_each_row(
      launch, "dropout", lines, 4 * width, KOKKOS_LAMBDA(Row const& row) {
        Index const at = row.index * width;
        Index const example = first_example + at / per_example;
        Index const first = origin + start(row.index);
        auto const write = [&](Index j, T value, T& kept) {
          kept = value * mask(example + (j & -example_step), first + (j & (example_step - 1)));
        };
        each_element(row, width, write, x + at, y + at);
      });
}

/// Draws what the padded step would, wherever the token now lies.
template <class T>
void drop_by_places(Launch const& launch) {
  auto const& out = launch.outputs[0];
  if (count(out) == 0) return;
  auto const* x = data<T>(launch.inputs[0]);
  auto* y = data<T>(out);
  auto const* places = places_of(launch);
  Shape const features(out.type.shape.begin() + 2, out.type.shape.end());
  Shape const whole(out.whole.begin() + 2, out.whole.end());
  auto const strides = stretched_strides(whole, whole.size());
  Index origin = 0;
  for (std::size_t dim = 0; dim < strides.size(); ++dim)
    origin += out.offset[dim + 2] * strides[dim];
  auto const start = line_starts(features, strides);
  Index const width = features.empty() ? 1 : features.back();
  Index const token_lines = elements(features) / width;
  Index const token_stride = elements(whole);

  DropoutMask const mask(launch, number(launch, "rate"));
  for_each_row(
      launch, "dropout", count(out) / width, 4 * width, KOKKOS_LAMBDA(Row const& row) {
        Place const place = places[row.index / token_lines];
        Index const at = row.index * width;
        Index const first = place.index * token_stride + origin + start(row.index % token_lines);
        auto const write = [&](Index j, T value, T& kept) {
          kept = value * mask(place.example, first + j);
        };
        each_element(row, width, write, x + at, y + at);
      });
}

template <class T>
void drop(Launch const& launch) {
  has_places(launch.attrs) ? drop_by_places<T>(launch) : drop_by_coordinates<T>(launch);
}

}  // namespace
}  // namespace kernels

void apply_dropout(Launch const& launch) {
  with_float_type(launch.inputs[0].type.dtype,
                  [&](auto zero) { kernels::drop<decltype(zero)>(launch); });
}

}  // namespace keel
