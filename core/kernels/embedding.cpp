#include <keel/places.hpp>

#include "kernels/add_rows.hpp"
#include "kernels/families.hpp"
#include "kernels/loops.hpp"

namespace keel::kernels {
namespace {

/// This rank's rows of a table.
struct Table {
  explicit Table(TensorRef const& tensor)
      : first(tensor.offset[0]), rows(tensor.type.shape[0]), width(tensor.type.shape[1]) {}
  KEEL_INLINE bool has(Index id) const { return id >= first && id < first + rows; }
  KEEL_INLINE Index at(Index id) const { return (id - first) * width; }

  Index first, rows, width;
};

/// The row of the table that each line of a tensor stands for: its id, or else its position.
class Lookups {
 public:
  Lookups(Launch const& launch, TensorRef const& lines, std::int32_t const* ids)
      : ids_(ids), places_(places_of(launch)) {
    if (places_ != nullptr) per_token_ = extent(lines, 2, lines.type.shape.size() - 1);
    if (ids != nullptr) return;
    seq_ = lines.type.shape[1];
    first_position_ = lines.offset[1];
  }

  KEEL_INLINE Index id(Index line) const {
    if (ids_ != nullptr) return ids_[line];
    return places_ != nullptr ? places_[line].position : first_position_ + line % seq_;
  }
  KEEL_INLINE bool is_filler(Index line) const {
    return places_ != nullptr && places_[line / per_token_].example < 0;
  }

 private:
  std::int32_t const* ids_;
  Place const* places_;
  Index per_token_ = 1, seq_ = 1, first_position_ = 0;
};

template <class T>
void look_up(Launch const& launch, std::int32_t const* ids) {
  auto const& out = launch.outputs[0];
  Table const table(launch.inputs[1]);
  Lookups const lookups(launch, out, ids);
  auto const* weights = data<T>(launch.inputs[1]);
  auto* output = data<T>(out);
  for_each_row(
      launch, "embedding", line_count(out), table.width, KOKKOS_LAMBDA(Row const& row) {
        Index const id = lookups.id(row.index);
        auto* y = output + row.index * table.width;
        if (table.has(id)) {
          auto const copy = [](Index, T weight, T& feature) { feature = float{weight}; };
          each_element(row, table.width, copy, weights + table.at(id), y);
        } else {
          each_element(
              row, table.width, [](Index, T& feature) { feature = 0.0F; }, y);
        }
      });
}

template <class T>
void embedding(Launch const& launch) {
  if (count(launch.outputs[0]) > 0) look_up<T>(launch, data<std::int32_t>(launch.inputs[0]));
}

template <class T>
void position_embedding(Launch const& launch) {
  look_up<T>(launch, nullptr);
}

/// Marks every row as untouched, unless the gradient is being added to.
void start_gradient(Launch const& launch) {
  if (launch.outputs[0].accumulate) return;
  auto* gradient = data<float>(launch.outputs[0]);
  for_each_element(
      launch, "embedding.clear", count(launch.outputs[0]),
      KOKKOS_LAMBDA(Index, float& value) { value = -0.0F; }, gradient);
}

/// The tokens of this rank that are not in padding examples, which come last. With places,
/// filler may lie anywhere.
Index real_tokens(Launch const& launch) {
  auto const& dy = launch.inputs[0];
  if (dy.type.leading == 0 || has_places(launch.attrs)) return line_count(dy);
  Index const real = launch.step.examples - launch.step.first_example - dy.offset[0];
  return std::clamp<Index>(real, 0, dy.type.shape[0]) * extent(dy, 1, dy.type.shape.size() - 1);
}

/// Which of this rank's rows a token adds to, or -1.
struct GradientRow {
  Table table;
  Lookups lookups;
  Index padding;

  KEEL_INLINE Index operator()(Index token) const {
    Index const id = lookups.id(token);
    return id == padding || !table.has(id) || lookups.is_filler(token) ? -1 : id - table.first;
  }
};

template <class T>
void add_to_rows(Launch const& launch, std::int32_t const* ids) {
  start_gradient(launch);
  Table const table(launch.outputs[0]);
  auto const& padding_row = launch.attrs["padding_row"];
  GradientRow const row_of{table, Lookups(launch, launch.inputs[0], ids),
                           padding_row.is_null() ? -1 : padding_row.integer()};
  add_rows(launch,
           RowAdditions<T, GradientRow>{data<T>(launch.inputs[0]), real_tokens(launch), table.width,
                                        row_of, data<float>(launch.outputs[0])});
}

template <class T>
void embedding_gradient(Launch const& launch) {
  add_to_rows<T>(launch, data<std::int32_t>(launch.inputs[1]));
}

template <class T>
void position_embedding_gradient(Launch const& launch) {
  if (has_places(launch.attrs)) return add_to_rows<T>(launch, nullptr);
  start_gradient(launch);
  Table const table(launch.outputs[0]);
  auto const& incoming = launch.inputs[0];
  auto const* dy = data<T>(incoming);
  auto* gradient = data<float>(launch.outputs[0]);
  Index const tokens = real_tokens(launch);
  Index const seq = incoming.type.shape[1];
  Index const first_position = incoming.offset[1];
  Tiles const tiles(table.width);
  for_each_row(
      launch, "position_embedding.gradient", seq * tiles.per_row,
      incoming.type.shape[0] * std::min(table.width, Tiles::size), KOKKOS_LAMBDA(Row const& row) {
        Index const id = first_position + tiles.row(row.index);
        Index const first = tiles.first(row.index);
        if (!table.has(id)) return;
        for (Index token = tiles.row(row.index); token < tokens; token += seq) {
          touch(row, gradient + table.at(id) + first, dy + token * table.width + first,
                tiles.length(row.index));
        }
      });
}

}  // namespace

void add_embedding_kernels(Registry& registry) {
  registry.add_kernel("embedding", KEEL_TYPED(embedding, outputs[0]));
  registry.add_kernel("embedding.gradient", KEEL_TYPED(embedding_gradient, inputs[0]));
  registry.add_kernel("position_embedding", KEEL_TYPED(position_embedding, outputs[0]));
  registry.add_kernel("position_embedding.gradient",
                      KEEL_TYPED(position_embedding_gradient, inputs[0]));
}

}  // namespace keel::kernels
