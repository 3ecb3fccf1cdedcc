#include <keel/places.hpp>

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
          row.each(table.width, [&](Index j) { y[j] = float{weights[table.at(id) + j]}; });
        } else {
          row.each(table.width, [&](Index j) { y[j] = 0.0F; });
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
  for_each(
      launch, "embedding.clear", count(launch.outputs[0]),
      KOKKOS_LAMBDA(Index i) { gradient[i] = -0.0F; });
}

/// The tokens of this rank that are not in padding examples, which come last. With places,
/// filler may lie anywhere.
Index real_tokens(Launch const& launch) {
  auto const& dy = launch.inputs[0];
  if (dy.type.leading == 0 || has_places(launch.attrs)) return line_count(dy);
  Index const real = launch.step.examples - launch.step.first_example - dy.offset[0];
  return std::clamp<Index>(real, 0, dy.type.shape[0]) * extent(dy, 1, dy.type.shape.size() - 1);
}

/// Adding +0.0 first turns an incoming -0.0 into a mark that the row was touched.
template <class T>
KEEL_INLINE void touch(Row const& row, float* gradient, T const* dy, Index width) {
  row.each(width, [&](Index j) { gradient[j] += 0.0F + dy[j]; });
}

/// Each worker owns some rows and takes their tokens in order, so no two write one place.
template <class T>
void add_to_rows(Launch const& launch, std::int32_t const* ids) {
  start_gradient(launch);
  Table const table(launch.outputs[0]);
  auto const* dy = data<T>(launch.inputs[0]);
  Lookups const lookups(launch, launch.inputs[0], ids);
  auto* gradient = data<float>(launch.outputs[0]);
  Index const tokens = real_tokens(launch);
  auto const& padding_row = launch.attrs["padding_row"];
  Index const padding = padding_row.is_null() ? -1 : padding_row.integer();
  constexpr Index owners = Row::workers == 1 ? 16 : 2048;
  for_each_row(
      launch, "embedding.gradient", owners, tokens * table.width / owners,
      KOKKOS_LAMBDA(Row const& row) {
        for (Index token = 0; token < tokens; ++token) {
          Index const id = lookups.id(token);
          if (id % owners != row.index || id == padding || !table.has(id)) continue;
          if (lookups.is_filler(token)) continue;
          touch(row, gradient + table.at(id), dy + token * table.width, table.width);
        }
      });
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
  for_each_row(
      launch, "position_embedding.gradient", seq, incoming.type.shape[0] * table.width,
      KOKKOS_LAMBDA(Row const& row) {
        Index const id = first_position + row.index;
        if (!table.has(id)) return;
        for (Index token = row.index; token < tokens; token += seq) {
          touch(row, gradient + table.at(id), dy + token * table.width, table.width);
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
