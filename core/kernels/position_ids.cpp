#include <keel/places.hpp>

#include "kernels/families.hpp"
#include "kernels/loops.hpp"

namespace keel::kernels {

void position_ids(Launch const& launch) {
  auto const* ids = data<std::int32_t>(launch.inputs[0]);
  auto const* places = places_of(launch);
  auto* positions = data<std::int32_t>(launch.outputs[0]);
  Index const seq = last_dim(launch.inputs[0]);
  auto const padding = static_cast<std::int32_t>(launch.attrs["padding_id"].integer());
  for_each_row(
      launch, "position_ids", count(launch.inputs[0]), seq, KOKKOS_LAMBDA(Row const& row) {
        Index const token = row.index;
        Index const first = token - token % seq;
        Place const own = places == nullptr ? Place{} : places[token];
        float const pads_before = row.sum(seq, [&](Index j) {
          if (ids[first + j] != padding) return 0.0F;
          if (places == nullptr) return first + j < token ? 1.0F : 0.0F;
          Place const other = places[first + j];
          bool const is_earlier_in_document = other.example == own.example &&
                                              other.index < own.index &&
                                              other.index >= own.index - own.before;
          return is_earlier_in_document ? 1.0F : 0.0F;
        });
        Index const position = places == nullptr ? token % seq : own.position;
        auto const counted =
            static_cast<std::int32_t>(position + 1 - static_cast<Index>(pads_before));
        row.once([&] { positions[token] = padding + (ids[token] == padding ? 0 : counted); });
      });
}

void add_position_ids_kernel(Registry& registry) {
  registry.add_kernel("position_ids", position_ids);
}

}  // namespace keel::kernels
