#include <keel/gemm.hpp>
#include <vector>

#include "kernels/families.hpp"
#include "kernels/host_copies.hpp"
#include "kernels/loops.hpp"
#include "ops/expert_scratch.hpp"

// A slot is one choice of one token. Each kernel sorts the slots by expert, and then for each
// expert in turn gathers its rows, multiplies them, and puts the results where they belong. So a
// token's rows are added in the order of the experts, with no atomics.
namespace keel::kernels {

using scratch::ExpertScratch;

/// Some of one expert's slots, in rising order.
struct Band {
  Index expert;
  std::int32_t const* slots;
  Index rows;
};

/// A tensor with a row for each token or for each slot.
template <class T>
struct SlotRows {
  SlotRows(TensorRef const& tensor, TensorRef const& choices)
      : values(data<T>(tensor)),
        width(last_dim(tensor)),
        by_token(tensor.type.shape.size() == choices.type.shape.size()),
        slots_in_a_row(by_token ? last_dim(choices) : 1) {}

  KEEL_INLINE Index row_of(Index slot) const { return slot / slots_in_a_row; }
  KEEL_INLINE T* at(Index slot) const { return values + row_of(slot) * width; }

  T* values;
  Index width;
  bool by_token;
  Index slots_in_a_row;
};

template <class T>
T* part_of_scratch(Launch const& launch, Index offset) {
  return reinterpret_cast<T*>(launch.scratch.data() + offset);
}

/// A counting sort. Returns how many slots each expert has, for which a GPU's host has to wait.
std::vector<std::int32_t> sort_slots(Launch const& launch, ExpertScratch const& room,
                                     TensorRef const& chosen, Index experts) {
  auto const* choices = data<std::int32_t>(chosen);
  auto* const order = scratch_of<std::int32_t>(launch, room.product);
  auto* const counts = part_of_scratch<std::int32_t>(launch, room.counts);
  auto* const totals = part_of_scratch<std::int32_t>(launch, room.totals);
  Index const slots = count(chosen);
  Index const blocks = room.blocks;
  constexpr Index block = ExpertScratch::block;
  for_each_row(
      launch, "experts.count", experts * blocks, block, KOKKOS_LAMBDA(Row const& row) {
        Index const first = row.index % blocks * block;
        auto const expert = static_cast<std::int32_t>(row.index / blocks);
        float const own = row.sum(slots - first < block ? slots - first : block, [&](Index j) {
          return choices[first + j] == expert ? 1.0F : 0.0F;
        });
        row.once([&] { counts[row.index] = static_cast<std::int32_t>(own); });
      });
  for_each(
      launch, "experts.totals", experts, KOKKOS_LAMBDA(Index expert) {
        std::int32_t before = 0;
        for (Index i = expert * blocks; i < (expert + 1) * blocks; ++i) {
          auto const own = counts[i];
          counts[i] = before;
          before += own;
        }
        totals[expert] = before;
      });
  for_each(
      launch, "experts.sort", experts * blocks, KOKKOS_LAMBDA(Index i) {
        Index const expert = i / blocks;
        Index next = counts[i];
        for (Index earlier = 0; earlier < expert; ++earlier) next += totals[earlier];
        Index const first = i % blocks * block;
        for (Index slot = first; slot < first + block && slot < slots; ++slot) {
          if (choices[slot] == expert) order[next++] = static_cast<std::int32_t>(slot);
        }
      });

  std::vector<std::int32_t> loads(experts);
  copy_to_host(launch, loads.data(), totals, 4 * experts);
  return loads;
}

/// An expert that nobody chose gets one band of no rows.
std::vector<Band> bands_of(Launch const& launch, ExpertScratch const& room,
                           TensorRef const& choices, Index experts) {
  auto const loads = sort_slots(launch, room, choices, experts);
  std::vector<Band> bands;
  auto const* slots = part_of_scratch<std::int32_t>(launch, 0);
  for (Index expert = 0; expert < experts; ++expert) {
    for (Index done = 0; done == 0 || done < loads[expert]; done += room.band)
      bands.push_back({expert, slots + done, std::min(room.band, loads[expert] - done)});
    slots += loads[expert];
  }
  return bands;
}

template <class T>
Matrix gather(Launch const& launch, Band const& band, SlotRows<T> const& from, float const* gates,
              Index offset) {
  auto* const rows = part_of_scratch<T>(launch, offset);
  for_each_row(
      launch, "experts.gather", band.rows, from.width, KOKKOS_LAMBDA(Row const& row) {
        Index const slot = band.slots[row.index];
        float const gate = gates == nullptr ? 1 : gates[slot];
        T const* const x = from.at(slot);
        row.each(from.width, [&](Index j) { rows[row.index * from.width + j] = gate * x[j]; });
      });
  return {rows, launch.inputs[0].type.dtype, from.width};
}

/// `values` stands in for those of `to`, perhaps in another dtype.
template <class Out, class T>
void scatter(Launch const& launch, Band const& band, float const* rows, float const* gates,
             SlotRows<T> const& to, Out* values, bool accumulate) {
  for_each_row(
      launch, "experts.scatter", band.rows, to.width, KOKKOS_LAMBDA(Row const& row) {
        Index const target = to.row_of(band.slots[row.index]);
        // Choices that do not come from `route` may name an expert twice. The first writes both.
        if (row.index > 0 && to.row_of(band.slots[row.index - 1]) == target) return;
        for (Index r = row.index; r < band.rows && to.row_of(band.slots[r]) == target; ++r) {
          float const gate = gates == nullptr ? 1 : gates[band.slots[r]];
          write_row(row, values + target * to.width, to.width, accumulate,
                    [&](Index j) { return gate * rows[r * to.width + j]; });
        }
      });
}

template <class T>
void write_gate_gradients(Launch const& launch, Band const& band, float const* rows) {
  SlotRows<T> const x(launch.inputs[4], launch.inputs[2]);
  auto* const gradient = data<float>(launch.outputs[1]);
  for_each_row(
      launch, "experts.gate_gradient", band.rows, x.width, KOKKOS_LAMBDA(Row const& row) {
        Index const slot = band.slots[row.index];
        T const* const input = x.at(slot);
        float const sum =
            row.sum(x.width, [&](Index j) { return rows[row.index * x.width + j] * input[j]; });
        row.once([&] { gradient[slot] = sum; });
      });
}

float const* gates_of(Launch const& launch) {
  return launch.inputs.size() > 3 ? data<float>(launch.inputs[3]) : nullptr;
}

/// The rows of the first input times their experts' weights, or those weights' transposes.
template <class T>
void multiply_rows(Launch const& launch, bool transposed) {
  auto const& weight = launch.inputs[1];
  auto const& choices = launch.inputs[2];
  if (count(choices) == 0) return;
  SlotRows<T> const from(launch.inputs[0], choices);
  SlotRows<T> const to(launch.outputs[0], choices);
  auto const* gates = gates_of(launch);
  Index const experts = weight.type.shape[0];
  bool const needs_sums = to.by_token && !std::is_same_v<T, float>;
  ExpertScratch const room(
      {row_count(choices), last_dim(choices), experts, from.width, to.width, needs_sums});
  auto const bands = bands_of(launch, room, choices, experts);

  bool const accumulate = launch.outputs[0].accumulate;
  auto* const sums =
      needs_sums ? part_of_scratch<float>(launch, room.sums) : data<float>(launch.outputs[0]);
  if (to.by_token) {
    for_each(
        launch, "experts.start", count(launch.outputs[0]),
        KOKKOS_LAMBDA(Index i) { sums[i] = accumulate ? float{to.values[i]} : 0.0F; });
  }
  auto* const results = part_of_scratch<float>(launch, room.written_rows);
  for (auto const& band : bands) {
    if (band.rows == 0) continue;
    gemm(launch,
         {.m = band.rows,
          .n = to.width,
          .k = from.width,
          .a = gather(launch, band, from, nullptr, room.read_rows),
          .b = {data<T>(weight) + band.expert * from.width * to.width, weight.type.dtype,
                last_dim(weight), transposed},
          .c = {results, DType::f32, to.width}},
         launch.scratch.subspan(room.product));
    if (launch.outputs.size() > 1) write_gate_gradients<T>(launch, band, results);
    if (to.by_token) {
      scatter(launch, band, results, gates, to, sums, true);
    } else {
      scatter(launch, band, results, gates, to, to.values, accumulate);
    }
  }
  if (!needs_sums) return;
  for_each(
      launch, "experts.finish", count(launch.outputs[0]),
      KOKKOS_LAMBDA(Index i) { to.values[i] = sums[i]; });
}

template <class T>
void grouped_linear(Launch const& launch) {
  multiply_rows<T>(launch, true);
}

template <class T>
void grouped_linear_input_gradient(Launch const& launch) {
  multiply_rows<T>(launch, false);
}

template <class T>
void grouped_linear_weight_gradient(Launch const& launch) {
  auto const& choices = launch.inputs[2];
  auto const& gradient = launch.outputs[0];
  SlotRows<T> const dy(launch.inputs[0], choices);
  SlotRows<T> const x(launch.inputs[1], choices);
  Index const experts = gradient.type.shape[0];
  ExpertScratch const room(
      {row_count(choices), last_dim(choices), experts, dy.width, x.width, false});
  Index previous = -1;
  for (auto const& band : bands_of(launch, room, choices, experts)) {
    auto left = gather(launch, band, dy, gates_of(launch), room.read_rows);
    left.transposed = true;
    gemm(launch,
         {.m = dy.width,
          .n = x.width,
          .k = band.rows,
          .a = left,
          .b = gather(launch, band, x, nullptr, room.written_rows),
          .c = {data<float>(gradient) + band.expert * dy.width * x.width, DType::f32, x.width},
          .accumulate = gradient.accumulate || band.expert == previous},
         launch.scratch.subspan(room.product));
    previous = band.expert;
  }
}

void add_grouped_linear_kernels(Registry& registry) {
  registry.add_kernel("grouped_linear", KEEL_TYPED(grouped_linear, inputs[0]));
  registry.add_kernel("grouped_linear.input_gradient",
                      KEEL_TYPED(grouped_linear_input_gradient, inputs[0]));
  registry.add_kernel("grouped_linear.weight_gradient",
                      KEEL_TYPED(grouped_linear_weight_gradient, inputs[0]));
}

}  // namespace keel::kernels
