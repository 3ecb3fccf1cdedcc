#include <limits>
#include <vector>

#include "kernels/expert_tables.hpp"
#include "kernels/families.hpp"
#include "kernels/gemm.hpp"
#include "kernels/loops.hpp"

// Each kernel sorts the slots by expert, and then for each pass gathers its rows, multiplies them,
// and puts the results where they belong. So a token's rows are added in the order of the experts,
// with no atomics. ops/expert_scratch.hpp says what a pass is.
namespace keel::kernels {

using scratch::ExpertScratch;

/// A tensor with a row for each token or for each slot.
template <class T>
struct SlotRows {
  SlotRows() = default;
  SlotRows(TensorRef const& tensor, TensorRef const& choices)
      : values(data<T>(tensor)),
        width(extent(tensor, std::min(choices.type.shape.size(), tensor.type.shape.size() - 1),
                     tensor.type.shape.size())),
        by_token(tensor.type.shape.size() == choices.type.shape.size()),
        slots_in_a_row(by_token ? last_dim(choices) : 1) {}

  KEEL_INLINE Index row_of(Index slot) const { return slot / slots_in_a_row; }
  KEEL_INLINE T* at(Index slot) const { return values + row_of(slot) * width; }

  T* values = nullptr;
  Index width = 0;
  bool by_token = false;
  Index slots_in_a_row = 1;
};

/// Copies a slot's row, times its gate if there are any, to its place in a pass.
template <class T>
struct Gather {
  SlotRows<T const> from = {};
  float const* gates = nullptr;
  T* to = nullptr;

  KEEL_INLINE void operator()(Row const& row, Index slot) const {
    T* const out = to + row.index * from.width;
    auto const clear = [](Index, T& y) { y = 0.0F; };
    if (slot < 0) return each_element(row, from.width, clear, out);
    float const gate = gates == nullptr ? 1 : gates[slot];
    each_element(
        row, from.width, [&](Index, T x, T& y) { y = gate * x; }, from.at(slot), out);
  }
};

template <class T>
void gather(Launch const& launch, ExpertOrder const& order, Pass const& pass,
            ExpertTables const& tables, Gather<T> const& first, Gather<T> const& second) {
  for_each_row(
      launch, "experts.gather", std::max(pass.rows, tables.writers),
      first.from.width + second.from.width, KOKKOS_LAMBDA(Row const& row) {
        if (row.index < tables.writers) row.once([&] { tables.write(row.index, order, pass); });
        if (row.index >= pass.rows) return;
        Index const slot = order.slot_at(pass.first + row.index);
        first(row, slot);
        if (second.to != nullptr) second(row, slot);
      });
}

/// Takes the products of a pass to their slots or tokens.
template <class T>
struct Scatter {
  static constexpr Index none = std::numeric_limits<Index>::max();

  ExpertOrder order;
  Pass pass;
  float const* products;
  float const* gates;
  SlotRows<T> to;
  float* sums;  // for each token; in fp32 they are its own values
  bool accumulate;
  SlotRows<T const> gated = {};  // the forward pass's input, for the gates' gradient
  float* gate_gradients = nullptr;

  KEEL_INLINE void operator()(Row const& row) const {
    Index const own = pass.first + row.index;
    Index const slot = order.slot_at(own);
    if (slot < 0) return;
    if (gate_gradients != nullptr) {
      auto const term = [](Index, float product, T x) { return product * x; };
      float const sum = sum_elements(row, to.width, term, product_at(own), gated.at(slot));
      row.once([&] { gate_gradients[slot] = sum; });
    }
    if (!to.by_token) return write(row, own, to.at(slot), accumulate);
    // A token's first row in the pass adds all that it has there.
    Index const token = to.row_of(slot);
    if (next_row(token, pass.first) == own) add_up(row, token, own);
  }

 private:
  KEEL_INLINE float const* product_at(Index sorted) const {
    return products + (sorted - pass.first) * to.width;
  }

  /// The token's first row from this one on.
  KEEL_INLINE Index next_row(Index token, Index from) const {
    Index next = none;
    for (Index j = 0; j < to.slots_in_a_row; ++j) {
      Index const sorted = order.rows[token * to.slots_in_a_row + j];
      if (sorted >= from && sorted < next) next = sorted;
    }
    return next;
  }

  template <class Out>
  KEEL_INLINE void write(Row const& row, Index sorted, Out* out, bool adds) const {
    float const gate = gates == nullptr ? 1 : gates[order.slots[sorted]];
    write_row(
        row, out, to.width, adds, [&](Index, float product) { return gate * product; },
        product_at(sorted));
  }

  KEEL_INLINE void add_up(Row const& row, Index token, Index sorted) const {
    constexpr bool is_rounded = !std::is_same_v<T, float>;
    float* const sum = sums + token * to.width;
    T* const out = to.values + token * to.width;
    bool has_sum = next_row(token, 0) < sorted;
    if (is_rounded && accumulate && !has_sum) {
      each_element(
          row, to.width, [](Index, T y, float& x) { x = y; }, static_cast<T const*>(out), sum);
    }
    for (; sorted < pass.end(); sorted = next_row(token, sorted + 1)) {
      write(row, sorted, sum, has_sum || accumulate);
      has_sum = true;
    }
    if (!is_rounded || sorted != none) return;
    each_element(
        row, to.width, [](Index, float x, T& y) { y = x; }, static_cast<float const*>(sum), out);
  }
};

float const* gates_of(Launch const& launch) {
  return launch.inputs.size() > 3 ? data<float>(launch.inputs[3]) : nullptr;
}

/// One launch's slots, sorted, and the room for its passes. `weights` may be their gradient.
class ExpertWork {
 public:
  ExpertWork(Launch const& launch, TensorRef const& weights, Index read, Index written,
             bool by_token)
      : launch_(launch),
        weights_(weights),
        sizes_{row_count(launch.inputs[2]),
               last_dim(launch.inputs[2]),
               weights.type.shape[0],
               read,
               written,
               launch.inputs[0].type.dtype,
               by_token,
               &weights == launch.outputs.data(),
               Row::workers > 1 ? Target::Kind::cuda : Target::Kind::cpu,
               weights.type.encoding != Encoding::plain},
        room_(sizes_, sizes_.suits_tiles() &&
                          reinterpret_cast<std::uintptr_t>(weights.data) % 16 == 0 &&
                          has_gemm_by_tables(launch, sizes_.dtype)),
        order_(sort_by_expert(launch, room_, launch.inputs[2], sizes_.experts)) {}

  ExpertScratch const& room() const { return room_; }
  ExpertOrder const& order() const { return order_; }
  bool is_tiled() const { return room_.tile > 1; }
  std::span<std::byte> workspace() const { return launch_.scratch.subspan(room_.product); }

  std::byte* weights_of(Index expert) const {
    return data<std::byte>(weights_) + expert * matrix_bytes();
  }

  /// Calls visit(pass) for the rows [first, end).
  template <class Visit>
  void each_pass(Index first, Index end, Visit const& visit) const {
    for (; first < end; first += room_.pass) visit(Pass{first, std::min(room_.pass, end - first)});
  }

  ExpertTables tables(Pass const& pass) const {
    auto** const entries = part_of_scratch<void*>(launch_, room_.tables);
    auto const element = size_of(sizes_.dtype);
    return {.writers = sizes_.of_weights ? sizes_.experts : pass.rows / room_.tile,
            .tile = room_.tile,
            .by_runs = sizes_.of_weights,
            .read = {entries, &launch_.scratch[room_.read_rows], sizes_.read * element},
            .written = {entries + room_.table_size, &launch_.scratch[room_.written_rows],
                        sizes_.written * (sizes_.of_weights ? element : 4)},
            .weights = {entries + 2 * room_.table_size, weights_.data, matrix_bytes()}};
  }

 private:
  Index matrix_bytes() const { return sizes_.read * sizes_.written * size_of(weights_.type.dtype); }

  Launch const& launch_;
  TensorRef const& weights_;
  ExpertScratch::Sizes sizes_;
  ExpertScratch room_;
  ExpertOrder order_;
};

/// The rows of the first input times their experts' weights, or those weights' transposes.
template <class T>
void multiply_rows(Launch const& launch, bool transposed) {
  auto const& weights = launch.inputs[1];
  auto const& choices = launch.inputs[2];
  if (count(choices) == 0) return;
  SlotRows<T const> const from(launch.inputs[0], choices);
  SlotRows<T> const to(launch.outputs[0], choices);
  ExpertWork const work(launch, weights, from.width, to.width, to.by_token);
  auto* const rows = part_of_scratch<T>(launch, work.room().read_rows);
  auto* const products = part_of_scratch<float>(launch, work.room().written_rows);
  Scatter<T> scatter{work.order(),
                     {},
                     products,
                     gates_of(launch),
                     to,
                     std::is_same_v<T, float> ? data<float>(launch.outputs[0])
                                              : part_of_scratch<float>(launch, work.room().sums),
                     launch.outputs[0].accumulate};
  if (launch.outputs.size() > 1) {
    scatter.gated = {launch.inputs[4], choices};
    scatter.gate_gradients = data<float>(launch.outputs[1]);
  }
  auto const product = [&](Index m, void* a, void* b, void* c, Index batch) {
    DType const dtype = weights.type.dtype;
    return Gemm{.m = m,
                .n = to.width,
                .k = from.width,
                .a = {a, dtype, from.width},
                .b = {b, dtype, last_dim(weights), transposed},
                .c = {c, DType::f32, to.width},
                .batch = batch};
  };
  auto const run = [&](Pass const& pass, Index expert) {
    auto const tables = work.is_tiled() ? work.tables(pass) : ExpertTables{};
    gather<T>(launch, work.order(), pass, tables, {from, nullptr, rows}, {});
    if (work.is_tiled()) {
      gemm_by_tables(launch,
                     product(tables.tile, tables.read.entries, tables.weights.entries,
                             tables.written.entries, tables.writers),
                     work.workspace());
    } else {
      auto one = product(pass.rows, rows, weights.data, products, 1);
      one.b.encoding = weights.type.encoding;
      one.b = from_element(one.b, expert * from.width * to.width);
      gemm(launch, one, work.workspace());
    }
    scatter.pass = pass;
    for_each_row(launch, "experts.scatter", pass.rows, to.width, scatter);
  };

  if (work.is_tiled())
    return work.each_pass(0, work.room().rows, [&](Pass const& pass) { run(pass, 0); });
  auto const starts = starts_on_host(launch, work.order());
  for (Index expert = 0; expert < work.order().experts; ++expert) {
    work.each_pass(starts[expert], starts[expert + 1],
                   [&](Pass const& pass) { run(pass, expert); });
  }
}

template <class T>
void grouped_linear(Launch const& launch) {
  multiply_rows<T>(launch, true);
}

template <class T>
void grouped_linear_input_gradient(Launch const& launch) {
  multiply_rows<T>(launch, false);
}

void clear_floats(Launch const& launch, void* first, Index total) {
  for_each_element(
      launch, "experts.clear", total, KOKKOS_LAMBDA(Index, float& y) { y = 0; },
      static_cast<float*>(first));
}

template <class T>
void grouped_linear_weight_gradient(Launch const& launch) {
  auto const& gradient = launch.outputs[0];
  SlotRows<T const> const dy(launch.inputs[0], launch.inputs[2]);
  SlotRows<T const> const x(launch.inputs[1], launch.inputs[2]);
  ExpertWork const work(launch, gradient, dy.width, x.width, false);
  Gather<T> const left{dy, gates_of(launch), part_of_scratch<T>(launch, work.room().read_rows)};
  Gather<T> const right{x, nullptr, part_of_scratch<T>(launch, work.room().written_rows)};
  auto const product = [&](Index k, void* a, void* b, void* c, bool accumulate, Index batch) {
    DType const dtype = launch.inputs[0].type.dtype;
    return Gemm{.m = dy.width,
                .n = x.width,
                .k = k,
                .a = {a, dtype, dy.width, true},
                .b = {b, dtype, x.width},
                .c = {c, DType::f32, x.width},
                .accumulate = accumulate,
                .batch = batch};
  };
  auto const starts = starts_on_host(launch, work.order());
  Index const experts = work.order().experts;

  if (work.is_tiled()) {
    if (!gradient.accumulate) clear_floats(launch, gradient.data, count(gradient));
    return work.each_pass(0, starts[experts], [&](Pass const& pass) {
      auto const tables = work.tables(pass);
      gather(launch, work.order(), pass, tables, left, right);
      for (int power = 0; tables.tile << power <= pass.rows; ++power) {
        Index const at = power * experts;
        gemm_by_tables(launch,
                       product(tables.tile << power, tables.read.entries + at,
                               tables.written.entries + at, tables.weights.entries + at, true,
                               tables.runs(power, experts, starts.data(), pass)),
                       work.workspace());
      }
    });
  }
  for (Index expert = 0; expert < experts; ++expert) {
    if (starts[expert] == starts[expert + 1] && !gradient.accumulate)
      clear_floats(launch, work.weights_of(expert), dy.width * x.width);
    work.each_pass(starts[expert], starts[expert + 1], [&](Pass const& pass) {
      gather(launch, work.order(), pass, {}, left, right);
      gemm(launch,
           product(pass.rows, left.to, right.to, work.weights_of(expert),
                   gradient.accumulate || pass.first > starts[expert], 1),
           work.workspace());
    });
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
