#include "kernels/families.hpp"
#include "kernels/loops.hpp"

namespace keel::kernels {
namespace {

/// Rows of a tensor, `stride` elements apart, from element `first` on.
struct Rows {
  void* data;
  Index stride;
  Index first = 0;
};

/// A source without data stands for zeros.
template <class Word>
void copy_words(Launch const& launch, Rows const& source, Rows const& target, Index rows,
                Index width) {
  Tiles const tiles(width);
  Index const tile_width = width < Tiles::size ? width : Tiles::size;
  for_each_row(
      launch, "copy", rows * tiles.per_row, tile_width, KOKKOS_LAMBDA(Row const& row) {
        Index const line = tiles.row(row.index);
        Index const first = tiles.first(row.index);
        auto* to = static_cast<Word*>(target.data) + line * target.stride + target.first + first;
        Index const length = tiles.length(row.index);
        auto const clear = [](Index, Word& word) { word = 0; };
        if (source.data == nullptr) return each_element(row, length, clear, to);
        auto const* from =
            static_cast<Word const*>(source.data) + line * source.stride + source.first + first;
        each_element(
            row, length, [](Index, Word word, Word& copy) { copy = word; }, from, to);
      });
}

void copy(Launch const& launch, Rows const& source, Rows const& target, Index rows, Index width) {
  if (size_of(launch.outputs[0].type.dtype) == 2) {
    copy_words<std::uint16_t>(launch, source, target, rows, width);
  } else {
    copy_words<std::uint32_t>(launch, source, target, rows, width);
  }
}

void reshape(Launch const& launch) {
  auto const& in = launch.inputs[0];
  auto const& out = launch.outputs[0];
  if (in.data != out.data) copy(launch, {in.data, 0}, {out.data, 0}, 1, count(out));
}

std::size_t axis_in(Launch const& launch, TensorRef const& tensor) {
  auto const axis = launch.attrs["axis"].integer();
  return axis < 0 ? axis + tensor.type.shape.size() : axis;
}

Index width_from(TensorRef const& tensor, std::size_t axis) {
  return extent(tensor, axis, tensor.type.shape.size());
}

/// Calls visit(the part's place in the whole, the part, rows, width) for each part.
template <class Visit>
void each_part(Launch const& launch, TensorRef const& whole, std::span<TensorRef const> parts,
               Visit const& visit) {
  auto const axis = axis_in(launch, whole);
  Rows place{whole.data, width_from(whole, axis)};
  for (auto const& part : parts) {
    Index const width = width_from(part, axis);
    visit(place, Rows{part.data, width}, extent(whole, 0, axis), width);
    place.first += width;
  }
}

void split(Launch const& launch) {
  each_part(launch, launch.inputs[0], launch.outputs,
            [&](Rows const& place, Rows const& part, Index rows, Index width) {
              copy(launch, place, part, rows, width);
            });
}

void concat(Launch const& launch) {
  each_part(launch, launch.outputs[0], launch.inputs,
            [&](Rows const& place, Rows const& part, Index rows, Index width) {
              copy(launch, part, place, rows, width);
            });
}

struct Selection {
  Selection(Launch const& launch, TensorRef const& whole) {
    auto const axis = axis_in(launch, whole);
    auto const index = launch.attrs["index"].integer();
    rows = extent(whole, 0, axis);
    width = width_from(whole, axis + 1);
    place = {whole.data, width_from(whole, axis),
             (index < 0 ? index + whole.type.shape[axis] : index) * width};
  }

  Rows place{};
  Index rows, width;
};

void select(Launch const& launch) {
  Selection const chosen(launch, launch.inputs[0]);
  copy(launch, chosen.place, {launch.outputs[0].data, chosen.width}, chosen.rows, chosen.width);
}

void select_gradient(Launch const& launch) {
  auto const& out = launch.outputs[0];
  copy(launch, {nullptr, 0}, {out.data, 0}, 1, count(out));
  Selection const chosen(launch, out);
  copy(launch, {launch.inputs[0].data, chosen.width}, chosen.place, chosen.rows, chosen.width);
}

/// Numbers reach the device as a kernel's arguments, a few at a time.
struct Numbers {
  static constexpr Index most = 256;
  float values[most];
};

void constant(Launch const& launch) {
  auto const& given = launch.attrs["value"].items();
  auto* y = data<float>(launch.outputs[0]);
  Index const total = count(launch.outputs[0]);
  if (given.size() == 1) {
    auto const value = static_cast<float>(given[0].number());
    for_each(
        launch, "constant", total, KOKKOS_LAMBDA(Index i) { y[i] = value; });
    return;
  }
  for (Index first = 0; first < total; first += Numbers::most) {
    Index const length = total - first < Numbers::most ? total - first : Numbers::most;
    Numbers numbers{};
    for (Index i = 0; i < length; ++i)
      numbers.values[i] = static_cast<float>(given[first + i].number());
    for_each(
        launch, "constant", length, KOKKOS_LAMBDA(Index i) { y[first + i] = numbers.values[i]; });
  }
}

}  // namespace

void add_shape_kernels(Registry& registry) {
  registry.add_kernel("reshape", reshape);
  registry.add_kernel("reshape.gradient", reshape);
  registry.add_kernel("split", split);
  registry.add_kernel("split.gradient", concat);
  registry.add_kernel("concat", concat);
  registry.add_kernel("concat.gradient", split);
  registry.add_kernel("select", select);
  registry.add_kernel("select.gradient", select_gradient);
  registry.add_kernel("constant", constant);
}

}  // namespace keel::kernels
